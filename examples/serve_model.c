/* Loads a model from memory, lists its columns, and predicts raw rows from several threads.
 *
 *   cc serve_model.c $(pkg-config --cflags --libs isokern) -pthread -o serve_model
 *   ./serve_model MODEL CELL...        a cell for each of the model's columns, for each row
 */
#include <isokern/isokern.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ROWS = 64 };

typedef struct request {
    ik_gp_model *model;
    const char *const *cells;
    double mean, deviation;
    ik_status status;
} request;

static void *answer(void *argument) {
    request *job = argument;
    const ik_schema *schema = ik_gp_schema(job->model);
    const ik_device host = {IK_DEVICE_CPU, 0};
    double row[IK_SCHEMA_MAX_INPUTS];
    ik_tensor x = ik_matrix(row, host, IK_FLOAT64, 1, ik_schema_inputs(schema));
    ik_tensor mean = ik_vector(&job->mean, host, IK_FLOAT64, 1);
    ik_tensor deviation = ik_vector(&job->deviation, host, IK_FLOAT64, 1);
    ik_gp_prediction prediction = {
        .size = sizeof prediction, .include_noise = 1, .mean = &mean, .deviation = &deviation};
    job->status = ik_schema_encode(schema, NULL, job->cells, row);
    if (job->status == IK_OK)
        job->status = ik_gp_predict(job->model, &x, &prediction);
    if (job->status != IK_OK)
        fprintf(stderr, "%s\n", ik_last_error()); /* each thread has its own message */
    return NULL;
}

/* ik_gp_load does this in one call. A server might have the bytes from a database instead. */
static ik_gp_model *load_through_memory(const char *path) {
    ik_gp_model *model = NULL;
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *bytes = size > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)size) : NULL;
    if (!bytes || fread(bytes, 1, (size_t)size, file) != (size_t)size)
        fprintf(stderr, "cannot read %s\n", path);
    else if (ik_gp_load_memory(NULL, bytes, (size_t)size, &model) != IK_OK)
        fprintf(stderr, "%s\n", ik_last_error());
    free(bytes);
    if (file)
        fclose(file);
    return model;
}

static int serve(ik_gp_model *model, int count, char **cells) {
    static const char *const kinds[] = {"number", "date", "time", "category"};
    int columns = (int)ik_schema_columns(ik_gp_schema(model)), rows = count / columns;
    ik_column column = {.size = sizeof column};
    for (int i = 0; ik_schema_column(ik_gp_schema(model), i, &column) == IK_OK; i++)
        printf("%s: %s\n", column.name, kinds[column.kind]);
    if (count % columns || rows > MOST_ROWS) {
        fprintf(stderr, "give %d cells for each of up to %d rows\n", columns, MOST_ROWS);
        return 1;
    }
    pthread_t threads[MOST_ROWS];
    request requests[MOST_ROWS];
    int started = 0, answered = 0;
    for (; started < rows; started++) {
        requests[started] =
            (request){.model = model, .cells = (const char *const *)cells + started * columns};
        if (pthread_create(&threads[started], NULL, answer, &requests[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
        answered += requests[i].status == IK_OK;
        if (requests[i].status == IK_OK)
            printf("%.10g +- %.10g\n", requests[i].mean, requests[i].deviation);
    }
    return answered != rows;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        puts("Usage: serve_model MODEL CELL...");
        return 0;
    }
    ik_gp_model *model = load_through_memory(argv[1]);
    int status = model ? serve(model, argc - 2, argv + 2) : 1;
    ik_gp_free(model);
    return status;
}
