#include "gp/data/unseen.h"
#include "gp/predict/predictor.h"

#include <string.h>

typedef struct predict_job {
    const char *model_path, *data_path, *output_path, *device_names, *variance, *latent,
        *noise_column, *horizon, *level, *unknown;
    table_flags table;
    predictor predictor;
} predict_job;

static int read_flags(predict_job *job) {
    predictor *p = &job->predictor;
    const char *variance = job->variance ? job->variance : "auto";
    p->variance = strcmp(variance, "none") == 0 ? NULL : variance;
    p->with_noise = !job->latent;
    if (p->variance && strcmp(variance, "auto") != 0 && strcmp(variance, "exact") != 0 &&
        strcmp(variance, "bound") != 0)
        return BAD_INPUT("unknown variance '%s': choose auto, exact, bound or none", variance);
    if (job->horizon && job->noise_column)
        return BAD_INPUT("--noise-column needs a table, and --horizon has none");
    TRY(parse_unknown(job->unknown, &p->allow_unseen));
    TRY(predictor_set_level(p, job->level));
    const char *written = job->output_path ? job->output_path : "-";
    TRY(refuse_overwriting(written, job->data_path));
    return refuse_overwriting(written, job->model_path);
}

static int run(predict_job *job) {
    predictor *p = &job->predictor;
    TRY(read_flags(job));
    TRY(load_model(job->model_path, job->device_names, &p->model));
    TRY(predictor_open(p));
    if (p->classes && (job->level || job->latent))
        return BAD_INPUT("a classifier has no interval, so it takes no %s",
                         job->level ? "--level" : "--latent");
    TRY(job->horizon
            ? predict_horizon(p, job->horizon, job->output_path)
            : predict_table(p, job->data_path, &job->table, job->noise_column, job->output_path));
    if (!p->summary.converged)
        WARN("this model's fit did not converge; see isokern gp show");
    if (!p->converged)
        WARN("conjugate gradients did not converge, so the deviations are only upper bounds");
    if (!p->classes && is_word(p->variance, "auto") && strcmp(p->variance_used, "bound") == 0)
        NOTE(
            "std is an upper bound from the nearest training rows; --variance exact solves for it");
    return EXIT_OK;
}

int command_gp_predict(const invocation *call) {
    predict_job job = {.predictor = {.summary.size = sizeof(ik_gp_summary), .converged = true}};
    const argument arguments[] = {
        {"MODEL", NULL, "a file from gp fit", &job.model_path, 0},
        {"DATA", "--horizon", "a table with the kernel's columns, or - for standard input",
         &job.data_path, 0},
        {"--horizon", "N", "instead of DATA: continue a model of one input by N usual steps",
         &job.horizon, 0},
        {"--output", "FILE", "write the CSV here (default: standard output)", &job.output_path,
         'o'},
        {"--devices", "D,D", "cpu, cuda:N or all (default: first GPU; cpu for few rows)",
         &job.device_names, 0},
        {"--variance", "V", "auto (default), exact, bound or none", &job.variance, 0},
        {"--level", "P", "the share that the interval holds (default: 0.95)", &job.level, 0},
        {"--latent", NULL, "leave the noise out of std and the interval", &job.latent, 0},
        {"--noise-column", "NAME", "known variances, to add to the noise (default: the fit's)",
         &job.noise_column, 0},
        UNKNOWN_ARGUMENT(job.unknown),
        LAYOUT_ARGUMENTS(job.table),
        NOTATION_ARGUMENTS(job.table),
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = output_close(&job.predictor.out, run(&job));
    ik_gp_free(job.predictor.model);
    return status;
}
