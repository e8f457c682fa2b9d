#include "gp/checks/cautions.h"
#include "gp/checks/progress.h"
#include "gp/search_flags.h"
#include "gp/summary.h"
#include "mpi/ranks.h"
#include "output.h"
#include "plot/plot.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

/* Unless one is asked for, a fit this short leaves no checkpoint. */
static const double checkpoint_delay = 5;

typedef struct fit_flags {
    dataset_flags rows;
    search_flags search;
    const char *kernel, *solver, *devices, *seed, *output, *plot, *json, *loo, *cv, *checkpoint,
        *resume, *independent, *outputs;
} fit_flags;

typedef struct fit_job {
    fit_flags flags;
    world world;
    char checkpoint[PATH_MAX + 16];
    ik_gp_options options;
    ik_device *devices;
    dataset data;
    ik_gp_model *model;
    progress_bar bar;
    int64_t folds;
    fit_checks checks;
    cautions cautions;
    double seconds;
} fit_job;

/* ---- Fitting ---- */

/* Before the fit, which may take long. */
static int check_path(const fit_flags *flags, const char *flag, const char *path) {
    output trial = {0};
    struct stat about;
    if (!path)
        return EXIT_OK;
    if (strcmp(path, "-") == 0)
        return BAD_INPUT("%s cannot go to standard output: give it a file's name", flag);
    TRY(refuse_overwriting(path, flags->rows.data));
    TRY(refuse_overwriting(path, flags->rows.test));
    if (same_destination(path, "-") && is_replaced(path))
        return BAD_INPUT("%s and standard output are the same file", flag);
    /* Opening a pipe and closing it would end it for its reader. */
    if (stat(path, &about) == 0 && S_ISFIFO(about.st_mode))
        return EXIT_OK;
    TRY(output_open(&trial, path));
    output_close(&trial, EXIT_FAILED);
    return EXIT_OK;
}

static int check_paths(const fit_flags *flags) {
    TRY(refuse_overwriting("-", flags->rows.data));
    TRY(refuse_overwriting("-", flags->rows.test));
    TRY(check_path(flags, "--output", flags->output));
    TRY(check_path(flags, "--plot", flags->plot));
    if (flags->output && flags->plot && same_destination(flags->output, flags->plot))
        return BAD_INPUT("--output and --plot are the same file");
    const char *ending = flags->plot ? strrchr(flags->plot, '.') : NULL;
    if (flags->plot && (!ending || strcasecmp(ending, ".svg") != 0))
        return BAD_INPUT("--plot writes SVG, so its name must end in .svg, which '%s' does not",
                         flags->plot);
    return EXIT_OK;
}

/* A pipe or a device has no place beside it for one. */
static const char *default_checkpoint(fit_job *job) {
    struct stat target;
    const char *model = job->flags.output;
    if (!model || strlen(model) > PATH_MAX ||
        (lstat(model, &target) == 0 && !S_ISREG(target.st_mode)))
        return NULL;
    snprintf(job->checkpoint, sizeof job->checkpoint, "%s.checkpoint", model);
    const char *name = strrchr(job->checkpoint, '/');
    return strlen(name ? name : job->checkpoint) < NAME_MAX - 32 ? job->checkpoint : NULL;
}

static int choose_checkpoint(fit_job *job) {
    const fit_flags *flags = &job->flags;
    ik_gp_options *options = &job->options;
    const char *path = options->checkpoint =
        flags->checkpoint ? flags->checkpoint : default_checkpoint(job);
    options->checkpoint_delay = flags->checkpoint || flags->resume ? 0 : checkpoint_delay;
    options->resume = flags->resume != NULL;
    if (!speaks(&job->world))
        return EXIT_OK;
    if (!path)
        return flags->resume
                   ? BAD_INPUT(
                         "--resume needs the --output or the --checkpoint of the fit to resume")
                   : EXIT_OK;
    TRY(check_path(flags, "--checkpoint", path));
    if ((flags->output && same_destination(path, flags->output)) ||
        (flags->plot && same_destination(path, flags->plot)))
        return BAD_INPUT("--checkpoint needs a file of its own");
    bool exists = access(path, F_OK) == 0;
    if (flags->rows.table.quiet || exists == (flags->resume != NULL))
        return EXIT_OK;
    NOTE(exists ? "starting afresh; with --resume, the fit would carry on from '%s'"
                : "starting afresh, since there is no '%s'",
         path);
    return EXIT_OK;
}

static void remove_checkpoint(const fit_job *job) {
    const char *path = job->options.checkpoint;
    if (path && !job->options.fixed && is_replaced(path))
        unlink(path);
}

static int name_targets(fit_job *job) {
    const dataset *data = &job->data;
    ik_gp_options *options = &job->options;
    if (job->flags.outputs && data->target_count == 1)
        return BAD_INPUT("--outputs is for several targets: list them, as in --target A,B");
    options->target_name = data->target_names[0];
    options->likelihood = data->classes ? "categorical" : job->flags.rows.likelihood;
    options->output_names = data->classes ? data->classes : data->target_names;
    options->output_count = dataset_outputs(data);
    return EXIT_OK;
}

static int prepare(fit_job *job) {
    fit_flags *flags = &job->flags;
    ik_gp_options *options = &job->options;
    *options = (ik_gp_options){sizeof *options,
                               .cancel = &stop_signal,
                               .kernel = flags->kernel,
                               .solver = flags->solver,
                               .transform = flags->rows.transform,
                               .outputs = flags->outputs,
                               .ranks = ranks_of(&job->world)};
    TRY(parse_seed(flags->seed, &options->seed));
    TRY(parse_search(&flags->search, options));
    if (flags->search.neighbors && !(flags->solver && strcmp(flags->solver, "vecchia") == 0))
        return BAD_INPUT("--neighbors is a setting of --solver vecchia: give that too");
    if (flags->cv)
        TRY(parse_count("--cv", flags->cv, 2, IK_GP_MAX_ROWS, &job->folds));
    if (flags->rows.ordered_by && !flags->cv && !flags->rows.holdout)
        return BAD_INPUT(
            "--ordered-by chooses the rows that --holdout or --cv test on: give one of them");
    if (options->ranks && (strcmp(flags->rows.data, "-") == 0 ||
                           (flags->rows.test && strcmp(flags->rows.test, "-") == 0)))
        return BAD_INPUT("under mpirun every rank reads the table, so it cannot be standard input");
    if (speaks(&job->world))
        TRY(check_paths(flags));
    TRY(choose_checkpoint(job));
    TRY(dataset_load(&job->data, &flags->rows, options->seed));
    TRY(check_fold_count(&job->data, job->folds));
    TRY(parse_devices(flags->devices, job->data.training.rows, &job->devices,
                      &options->device_count));
    if (!flags->devices || strcmp(flags->devices, "all") == 0)
        keep_own_devices(&job->world, flags->devices, job->devices, &options->device_count);
    if (!flags->devices && !options->ranks) /* the library knows which solvers need no GPU */
        options->device_count = 0;
    options->devices = job->devices;
    options->schema = job->data.schema;
    TRY(name_targets(job));
    options->noise_name = job->data.noise_name;
    job->bar.wanted = !flags->rows.table.quiet && isatty(STDERR_FILENO);
    options->progress = speaks(&job->world) ? progress_draw : NULL;
    options->user = &job->bar;
    return EXIT_OK;
}

static int fit(fit_job *job) {
    const examples *training = &job->data.training;
    ik_tensor x = examples_inputs(training), y = examples_targets(training),
              noise = examples_column(training, EXAMPLE_NOISE);
    job->bar.started = seconds_now();
    ik_status status =
        ik_gp_fit(&job->options, &x, &y, job->data.noise_name ? &noise : NULL, &job->model);
    progress_clear(&job->bar);
    job->seconds = seconds_now() - job->bar.started;
    job->checks =
        (fit_checks){job->model, &job->data, job->options, .quiet = job->flags.rows.table.quiet};
    return check(status);
}

static int save(const fit_job *job) {
    if (!speaks(&job->world))
        return EXIT_OK;
    if (job->flags.output)
        TRY(check(ik_gp_save(job->model, job->flags.output)));
    remove_checkpoint(job);
    return EXIT_OK;
}

/* ---- Reporting ---- */

/* In the order in which they were named. */
static ik_device_label device_name(const fit_job *job, const ik_gp_summary *summary,
                                   int64_t index) {
    return ik_device_name((job->options.device_count ? job->devices : summary->devices)[index]);
}

static int report_json(const fit_job *job, const ik_gp_summary *summary) {
    json_t *result = summary_json(job->model), *devices = json_array();
    int failed = 0;
    for (int64_t i = 0; i < summary->device_count; i++)
        failed |= json_array_append_new(devices, json_string(device_name(job, summary, i).text));
    for (int i = 0; i < job->cautions.count; i++)
        failed |= json_array_append_new(json_object_get(result, "warnings"),
                                        json_string(job->cautions.texts[i]));
    failed |= json_object_set_new(result, "devices", devices);
    failed |= json_object_set_new(result, "ranks",
                                  json_integer(job->options.ranks ? job->options.ranks->count : 1));
    failed |= json_object_set_new(result, "seconds", json_real(job->seconds));
    failed |=
        json_object_set_new(result, "dropped_rows",
                            json_integer(job->data.training.dropped +
                                         (job->flags.rows.holdout ? job->data.test.dropped : 0)));
    failed |= add_checks_json(&job->checks, result);
    if (failed)
        json_decref(result);
    return print_json(failed ? NULL : result);
}

static void report_text(const fit_job *job, const ik_gp_summary *summary) {
    print_summary(job->model);
    printf("\nFitted in %.3g s on ", job->seconds);
    for (int64_t i = 0; i < summary->device_count; i++)
        printf("%s%s", i ? ", " : "", device_name(job, summary, i).text);
    if (job->options.ranks)
        printf(", as the first of %d ranks", job->options.ranks->count);
    printf(".\n");
    print_checks(&job->checks);
    if (job->flags.output) {
        printf("Saved as ");
        print_text(job->flags.output, 0);
        putchar('\n');
    }
}

static int run(fit_job *job) {
    const fit_flags *flags = &job->flags;
    TRY(share_status(&job->world, prepare(job)));
    TRY(fit(job));
    TRY(job->folds ? share_status(&job->world, save(job)) : save(job));
    if (job->folds)
        TRY(check_by_folds(&job->checks, job->folds));
    if (!speaks(&job->world))
        return EXIT_OK;
    if (flags->loo)
        TRY(check_left_out(&job->checks));
    TRY(check_test_rows(&job->checks));
    TRY(find_cautions(&job->checks, &job->cautions));
    if (flags->plot)
        TRY(plot_fit(flags->plot, &job->checks));
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(job->model, &summary)));
    for (int64_t i = 0; i < summary.warning_count; i++)
        WARN("%s", summary.warnings[i]);
    for (int i = 0; i < job->cautions.count; i++)
        WARN("%s", job->cautions.texts[i]);
    if (flags->json)
        return report_json(job, &summary);
    if (!flags->rows.table.quiet)
        report_text(job, &summary);
    return EXIT_OK;
}

int command_gp_fit(const invocation *call) {
    fit_job job = {0};
    fit_flags *flags = &job.flags;
    dataset_flags *rows = &flags->rows;
    const argument arguments[] = {
        {"DATA", NULL, "a table, or - for standard input", &rows->data, 0},
        {"--target", "A[,B]", "the columns to predict (default: the last); text gives a classifier",
         &rows->target, 0},
        {"--outputs", "separate|correlated", "how several targets are fitted (default: separate)",
         &flags->outputs, 0},
        {"--transform", "log|boxcox", "for a positive target", &rows->transform, 0},
        {"--likelihood", "NAME",
         "gaussian (default), student_t, heteroscedastic, poisson or categorical",
         &rows->likelihood, 0},
        {"--inputs", "A,B", "the columns to predict from (default: all the others)", &rows->inputs,
         0},
        {"--ignore", "A,B", "columns that are not inputs", &rows->ignore, 0},
        {"--categorical", "A,B", "columns to take as categories, whatever they hold",
         &rows->categorical, 0},
        {"--noise-column", "NAME", "each row's known variance, in the target's units squared",
         &rows->noise_column, 0},
        {"--kernel", "K",
         "matern52 (default), matern32, matern12, rbf, rq, periodic, linear; or with + and *",
         &flags->kernel, 0},
        {"--solver", "S", "auto (default), cholesky, cg, state_space; or the approximate vecchia",
         &flags->solver, 0},
        {"--devices", "D,D", "cpu, cuda:N or all (default: first GPU; cpu for few rows)",
         &flags->devices, 0},
        {"--independent", NULL, "under mpirun or srun, fit alone instead of as one of the ranks",
         &flags->independent, 0},
        {"--test", "FILE", "score the model on this table", &rows->test, 0},
        {"--holdout", "FRACTION", "keep this share of the rows back and score on it",
         &rows->holdout, 0},
        {"--cv", "FOLDS", "cross-validate, with a new fit for each fold", &flags->cv, 0},
        {"--ordered-by", "COLUMN", "make --holdout and --cv test on later rows than they train on",
         &rows->ordered_by, 0},
        UNKNOWN_ARGUMENT(rows->unknown),
        {"--seed", "N", "for the holdout, the folds and the solver (default: 0)", &flags->seed, 0},
        {"--output", "MODEL", "save the model", &flags->output, 'o'},
        {"--plot", "FILE.svg", "draw the fit", &flags->plot, 0},
        {"--loo", NULL, "score each row as left out; by refitted folds where that would flatter",
         &flags->loo, 0},
        {"--checkpoint", "FILE", "follow the fit here (default: MODEL.checkpoint, after 5 s)",
         &flags->checkpoint, 0},
        {"--resume", NULL, "carry on from the checkpoint", &flags->resume, 0},
        {"--json", NULL, "print JSON instead of the summary", &flags->json, 0},
        {"--quiet", NULL, "no progress bar, notes or summary", &rows->table.quiet, 0},
        SEARCH_ARGUMENTS(flags->search),
        LAYOUT_ARGUMENTS(rows->table),
        NOTATION_ARGUMENTS(rows->table),
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = join_world(&job.world, flags->independent);
    status = leave_world(&job.world, status == EXIT_OK ? run(&job) : status);
    ik_gp_free(job.model);
    dataset_free(&job.data);
    return status;
}
