/* Streams a table through a model, a batch of rows at a time. */
#include "gp_summary.h"
#include "output.h"
#include "table.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH_ROWS = 4096, BATCH_TEXT_BYTES = 32 << 20 };

typedef struct predict_job {
    const char *model_path, *data_path, *output_path, *device_names, *variance, *latent;
    bool with_deviation, converged;
    ik_device *devices;
    ik_gp_model *model;
    records data;
    table inputs;
    output out;
    const char *variance_used;

    char *text; /* the batch's cells as they will be printed, a string per row */
    size_t text_used, text_capacity;
    double means[BATCH_ROWS], deviations[BATCH_ROWS];
} predict_job;

/* Appends the current record as comma-separated text, whatever its own separator. Spaces are kept
 * and any separator is quoted, so that no spreadsheet finds a formula where the input had text. */
static int keep_cells(predict_job *job) {
    const records *in = &job->data;
    size_t most = job->text_used + 2 * in->raw_length + 3 * (size_t)in->columns + 1;
    if (most > job->text_capacity) {
        job->text_capacity = 2 * most;
        TRY(resize(&job->text, job->text_capacity, 1));
    }
    char *next = job->text + job->text_used;
    for (int64_t column = 0; column < in->columns; column++) {
        bool quoted = strpbrk(in->fields[column], ",;\t\"\r\n");
        next = stpcpy(next, quoted ? "\"" : "");
        for (const char *c = in->fields[column]; *c; c++) {
            if (*c == '"')
                *next++ = '"';
            *next++ = *c;
        }
        next = stpcpy(next, quoted ? "\"," : ",");
    }
    job->text_used = (size_t)(next + 1 - job->text);
    return EXIT_OK;
}

static int predict_batch(predict_job *job) {
    int64_t rows = job->inputs.rows;
    ik_tensor x = table_view(&job->inputs, 0, job->inputs.columns);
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

/* The header waits for the first batch, so that an early error prints nothing. */
static int write_batch(predict_job *job, bool with_header) {
    FILE *to = job->out.stream;
    const char *cells = job->text;
    if (with_header) {
        fprintf(to, "%smean,std,lower95,upper95\n", cells);
        cells += strlen(cells) + 1;
    }
    for (int64_t i = 0; i < job->inputs.rows; i++, cells += strlen(cells) + 1) {
        double mean = job->means[i], deviation = job->deviations[i];
        fprintf(to, "%s%.15g", cells, mean);
        if (job->with_deviation)
            fprintf(to, ",%.15g,%.15g,%.15g\n", deviation, mean - Z95 * deviation,
                    mean + Z95 * deviation);
        else
            fputs(",,,\n", to);
    }
    job->inputs.rows = 0;
    job->text_used = 0;
    return output_check(&job->out);
}

static int stream_rows(predict_job *job) {
    TRY(keep_cells(job));
    for (bool first = true, more = true; more; first = false) {
        while (job->inputs.rows < BATCH_ROWS && job->text_used < BATCH_TEXT_BYTES) {
            TRY(records_next(&job->data, &more));
            if (!more)
                break;
            TRY(table_add_row(&job->inputs, &job->data));
            TRY(keep_cells(job));
        }
        TRY(predict_batch(job));
        TRY(write_batch(job, first));
    }
    return EXIT_OK;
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
    TRY(records_open(&job->data, job->data_path));
    for (int64_t k = 0; k < summary.inputs; k++)
        TRY(table_choose(&job->inputs, &job->data, summary.input_names[k]));
    TRY(output_open(&job->out, job->output_path));
    TRY(stream_rows(job));
    if (!summary.converged)
        WARN("this model's fit did not converge; see isokern gp show");
    if (!job->converged)
        WARN("conjugate gradients did not converge, so the deviations are only upper bounds");
    if (automatic && strcmp(job->variance_used, "bound") == 0)
        say("note",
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
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = output_close(&job.out, run(&job));
    ik_gp_free(job.model);
    records_close(&job.data);
    table_free(&job.inputs);
    free(job.devices);
    free(job.text);
    return status;
}
