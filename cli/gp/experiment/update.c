#include "gp/data/dataset.h"
#include "gp/predict/predictor.h"

typedef struct update_job {
    const char *model_path, *output_path, *device_names;
    dataset_flags flags;
    dataset data;
    ik_gp_model *model;
} update_job;

static int run(update_job *job) {
    const examples *rows = &job->data.training;
    ik_gp_summary summary = {.size = sizeof summary};
    if (!job->output_path || is_word(job->output_path, "-"))
        return BAD_INPUT(
            "give --output the name of a file to save the model as, which may be its own");
    TRY(refuse_overwriting(job->output_path, job->flags.data));
    TRY(load_model(job->model_path, job->device_names, &job->model));
    TRY(dataset_load_more(&job->data, &job->flags, job->model));
    ik_tensor x = examples_inputs(rows), y = examples_targets(rows),
              noise = examples_column(rows, EXAMPLE_NOISE);
    TRY(check(ik_gp_update(&(ik_gp_options){sizeof(ik_gp_options), .cancel = &stop_signal},
                           job->model, &x, &y, job->data.noise_name ? &noise : NULL)));
    TRY(check(ik_gp_save(job->model, job->output_path)));
    TRY(check(ik_gp_describe(job->model, &summary)));
    if (!summary.converged)
        WARN("this model's fit did not converge; see isokern gp show");
    if (!job->flags.table.quiet)
        NOTE("added %" PRId64 " row%s, so '%s' has %" PRId64, rows->rows,
             rows->rows == 1 ? "" : "s", job->output_path, summary.rows);
    return EXIT_OK;
}

int command_gp_update(const invocation *call) {
    update_job job = {0};
    const argument arguments[] = {
        {"MODEL", NULL, "a file from gp fit", &job.model_path, 0},
        {"DATA", NULL, "a table with the model's inputs and targets, or - for standard input",
         &job.flags.data, 0},
        {"--output", "MODEL", "save the model, with its old hyperparameters and scaling",
         &job.output_path, 'o'},
        {"--noise-column", "NAME", "the new rows' known variances (default: the fit's)",
         &job.flags.noise_column, 0},
        {"--devices", "D,D", "cpu, cuda:N or all (default: first GPU; cpu for few rows)",
         &job.device_names, 0},
        {"--quiet", NULL, "no notes", &job.flags.table.quiet, 0},
        LAYOUT_ARGUMENTS(job.flags.table),
        NOTATION_ARGUMENTS(job.flags.table),
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = run(&job);
    ik_gp_free(job.model);
    dataset_free(&job.data);
    return status;
}
