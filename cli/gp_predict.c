/* Streams a table through a model, a batch of rows at a time. */
#include "columns.h"
#include "gp_summary.h"
#include "output.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH_ROWS = 4096, BATCH_TEXT_BYTES = 4 << 20, RESULTS = 4 };

static const char *const result_names[RESULTS] = {"mean", "std", "lower95", "upper95"};

typedef struct predict_job {
    const char *model_path, *data_path, *output_path, *device_names, *variance, *latent,
        *noise_column;
    table_flags table;
    bool with_deviation, converged;
    ik_device *devices;
    ik_gp_model *model;
    const ik_schema *schema;
    ik_schema *noise_schema; /* of one column, or none */
    records data;
    bound_columns bound;
    output out;
    const char *variance_used;
    int64_t incomplete;

    /* The batch. The arrays of numbers hold its complete rows alone. */
    grid rows;
    bool complete[BATCH_ROWS];
    int64_t point_count;
    double *points, known_noise[BATCH_ROWS], means[BATCH_ROWS], deviations[BATCH_ROWS];
} predict_job;

/* Writes a cell and a comma, whatever the input's separator. Spaces are kept and any separator is
 * quoted, so that no spreadsheet finds a formula where the input had text. A cell is `exposed` if
 * it started no cell to a spreadsheet before, and then a formula in it gets an apostrophe. */
static void put_cell(const char *cell, bool exposed, FILE *to) {
    bool quoted = strpbrk(cell, ",;\t\"\r\n");
    if (quoted)
        putc_unlocked('"', to);
    if (exposed && *cell && strchr("=+-@", *cell) && cell[1] &&
        ik_cell_classify(cell) != IK_CELL_NUMBER)
        putc_unlocked('\'', to);
    for (; *cell; cell++) {
        if (*cell == '"')
            putc_unlocked('"', to);
        putc_unlocked(*cell, to);
    }
    fputs_unlocked(quoted ? "\"," : ",", to);
}

static bool exposes_cells(const records *in) {
    return !strchr(",;\t", in->layout.separator) && in->layout.separator != NO_SEPARATOR;
}

static void write_header(const predict_job *job) {
    const records *in = &job->data;
    for (int64_t column = 0; column < in->columns; column++)
        put_cell(records_header_cell(in, column), exposes_cells(in) || in->layout.commented,
                 job->out.stream);
    for (int i = 0; i < RESULTS; i++)
        fprintf(job->out.stream, "%s%c", result_names[i], i + 1 < RESULTS ? ',' : '\n');
}

static int write_batch(const predict_job *job) {
    FILE *to = job->out.stream;
    bool exposed = exposes_cells(&job->data);
    for (int64_t row = 0, point = 0; row < job->rows.row_count; row++) {
        for (int64_t column = 0; column < job->data.columns; column++)
            put_cell(grid_cell(&job->rows, row, column), exposed, to);
        if (job->complete[row] && job->with_deviation) {
            double mean = job->means[point], deviation = job->deviations[point];
            if (job->noise_schema && !job->latent)
                deviation = sqrt(deviation * deviation + job->known_noise[point]);
            fprintf(to, "%.15g,%.15g,%.15g,%.15g\n", mean, deviation, mean - Z95 * deviation,
                    mean + Z95 * deviation);
        } else if (job->complete[row]) {
            fprintf(to, "%.15g,,,\n", job->means[point]);
        } else {
            fputs(",,,\n", to);
        }
        point += job->complete[row];
    }
    return output_check(&job->out);
}

static int encode_batch(predict_job *job) {
    int64_t inputs = ik_schema_inputs(job->schema), noise = ik_schema_columns(job->schema);
    job->point_count = 0;
    for (int64_t row = 0; row < job->rows.row_count; row++) {
        double *point = job->points + job->point_count * inputs;
        double *known = &job->known_noise[job->point_count];
        *known = 0;
        TRY(encode_row(&job->bound, 0, job->schema, &job->data, &job->rows, row, point));
        TRY(encode_row(&job->bound, noise, job->noise_schema, &job->data, &job->rows, row, known));
        TRY(check_variance(&job->bound, noise, &job->data, &job->rows, row, *known));
        job->complete[row] = !has_missing(point, inputs) && !isnan(*known);
        job->point_count += job->complete[row];
        job->incomplete += !job->complete[row];
    }
    return EXIT_OK;
}

static int predict_batch(predict_job *job) {
    int64_t rows = job->point_count;
    ik_tensor x =
        ik_matrix(job->points, (ik_device){0}, IK_FLOAT64, rows, ik_schema_inputs(job->schema));
    ik_tensor mean = ik_vector(job->means, x.device, IK_FLOAT64, rows);
    ik_tensor deviation = ik_vector(job->deviations, x.device, IK_FLOAT64, rows);
    ik_gp_prediction prediction = {sizeof prediction,
                                   job->with_deviation ? job->variance : NULL,
                                   .include_noise = !job->latent,
                                   .cancel = &stop_signal,
                                   .mean = &mean,
                                   .deviation = job->with_deviation ? &deviation : NULL};
    TRY(check(ik_gp_predict(job->model, &x, &prediction)));
    job->converged = job->converged && prediction.converged;
    job->variance_used = prediction.variance_used;
    return EXIT_OK;
}

/* The first batch settles the notation. The header waits for it, so that an early error prints
 * nothing. */
static int stream_rows(predict_job *job) {
    TRY(resize(&job->points, BATCH_ROWS, (size_t)ik_schema_inputs(job->schema) * sizeof(double)));
    for (bool first = true, more = true; more; first = false) {
        grid_clear(&job->rows);
        while (more && job->rows.row_count < BATCH_ROWS && job->rows.text_bytes < BATCH_TEXT_BYTES)
            TRY(records_next(&job->data, &job->rows, &more));
        if (first)
            TRY(settle_notations(&job->bound, &job->data, &job->rows));
        TRY(encode_batch(job));
        TRY(predict_batch(job));
        if (first)
            write_header(job);
        TRY(write_batch(job));
    }
    return EXIT_OK;
}

static int bind_columns(predict_job *job) {
    int64_t noise = 0;
    job->schema = ik_gp_schema(job->model);
    TRY(bind_schema(&job->bound, &job->data, job->schema));
    if (!job->noise_column)
        return EXIT_OK;
    TRY(records_find(&job->data, &job->noise_column, 1, &noise));
    TRY(check(ik_schema_new(&job->noise_schema)));
    TRY(check(ik_schema_add(job->noise_schema, &(ik_column){sizeof(ik_column), .name = "noise"})));
    return bind_column(&job->bound, noise);
}

static void explain_table(const predict_job *job) {
    const records *in = &job->data;
    records_explain(in);
    if (job->incomplete)
        WARN("%s: %" PRId64 " of %" PRId64 " rows %s missing cells, and so no results", in->name,
             job->incomplete, in->row, job->incomplete == 1 ? "has" : "have");
    for (int64_t column = 0; column < in->columns; column++)
        for (int i = 0; i < RESULTS; i++)
            if (strcmp(in->header[column], result_names[i]) == 0)
                WARN("%s already has a column '%s'; the new one is the later", in->name,
                     result_names[i]);
}

static int run(predict_job *job) {
    ik_gp_options options = {.size = sizeof options};
    ik_gp_summary summary = {.size = sizeof summary};
    const char *variance = job->variance ? job->variance : "auto";
    bool automatic = strcmp(variance, "auto") == 0;
    job->with_deviation = strcmp(variance, "none") != 0;
    if (!automatic && job->with_deviation && strcmp(variance, "exact") != 0 &&
        strcmp(variance, "bound") != 0)
        return BAD_INPUT("unknown variance '%s': choose auto, exact, bound or none", variance);
    TRY(refuse_overwriting(job->output_path, job->model_path));
    TRY(parse_devices(job->device_names, &job->devices, &options.device_count));
    options.devices = job->devices;
    TRY(check(ik_gp_load(&options, job->model_path, &job->model)));
    TRY(check(ik_gp_describe(job->model, &summary)));
    TRY(records_open(&job->data, job->data_path, &job->table));
    TRY(bind_columns(job));
    TRY(output_open(&job->out, job->output_path));
    TRY(stream_rows(job));
    explain_table(job);
    if (!summary.converged)
        WARN("this model's fit did not converge; see isokern gp show");
    if (!job->converged)
        WARN("conjugate gradients did not converge, so the deviations are only upper bounds");
    if (automatic && strcmp(job->variance_used, "bound") == 0)
        NOTE(
            "std is an upper bound from the nearest training rows; --variance exact solves for it");
    return EXIT_OK;
}

int command_gp_predict(const invocation *call) {
    predict_job job = {.converged = true};
    const argument arguments[] = {
        {"MODEL", NULL, "a file from gp fit", &job.model_path, 0},
        {"DATA", NULL, "a table with the model's inputs, or - for standard input", &job.data_path,
         0},
        {"--output", "FILE", "write the CSV here (default: standard output)", &job.output_path,
         'o'},
        {"--devices", "D,D", "cpu, cuda:N or all (default: first GPU, else cpu)", &job.device_names,
         0},
        {"--variance", "V", "auto (default), exact, bound or none", &job.variance, 0},
        {"--latent", NULL, "leave the noise out of std and the interval", &job.latent, 0},
        {"--noise-column", "NAME", "known variances, to add to the noise", &job.noise_column, 0},
        LAYOUT_ARGUMENTS(job.table),
        NOTATION_ARGUMENTS(job.table),
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = output_close(&job.out, run(&job));
    ik_gp_free(job.model);
    records_close(&job.data);
    ik_schema_free(job.noise_schema);
    bound_columns_free(&job.bound);
    grid_free(&job.rows);
    free(job.devices);
    free(job.points);
    return status;
}
