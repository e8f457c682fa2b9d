#include "gp_summary.h"
#include "output.h"
#include "progress.h"
#include "table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct fit_flags {
    const char *data, *target, *ignore, *kernel, *solver, *devices, *test, *holdout, *seed, *output,
        *json, *quiet;
} fit_flags;

typedef struct test_scores {
    double rmse, nll, coverage;
    const char *variance;
} test_scores;

/* In both tables the target is the last column. */
typedef struct fit_job {
    fit_flags flags;
    ik_gp_options options;
    ik_device *devices;
    records data, test_data;
    char **ignored;
    const char **names;
    table training, test;
    int64_t *order;
    double *predictions;
    ik_gp_model *model;
    test_scores scores;
    double seconds;
} fit_job;

/* ---- Reading ---- */

static int check_header(const records *in) {
    int64_t numbers = 0;
    for (int64_t i = 0; i < in->columns; i++) {
        double value = 0;
        json_t *text = json_string(in->header[i]);
        json_decref(text);
        if (!text)
            return BAD_INPUT("%s: the name of column %" PRId64
                             " is not UTF-8; save the file as CSV in UTF-8",
                             in->name, i + 1);
        numbers += parse_cell(in->header[i], &value);
    }
    if (in->columns < 2)
        return BAD_INPUT("%s has one column, and a fit needs inputs and a target, separated by "
                         "commas, semicolons or tabs",
                         in->name);
    if (numbers == in->columns)
        return BAD_INPUT("%s starts with numbers: add a first line that names the columns",
                         in->name);
    return EXIT_OK;
}

static bool is_listed(char **names, int64_t count, const char *name) {
    for (int64_t i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0)
            return true;
    return false;
}

/* Fills job->names with the inputs and then the target. */
static int choose_names(fit_job *job, int64_t *count) {
    const records *in = &job->data;
    int64_t ignored_count = 0, target = in->columns - 1;
    TRY(split_list(job->flags.ignore, &job->ignored, &ignored_count));
    for (int64_t i = 0, column = 0; i < ignored_count; i++)
        if (!is_listed(in->header, in->columns, job->ignored[i]))
            return find_column(in, job->ignored[i], &column);
    if (job->flags.target)
        TRY(find_column(in, job->flags.target, &target));
    if (is_listed(job->ignored, ignored_count, in->header[target]))
        return BAD_INPUT("'%s' is both the target and ignored: choose the target with --target",
                         in->header[target]);
    TRY(resize(&job->names, (size_t)in->columns, sizeof(char *)));
    for (int64_t i = 0; i < in->columns; i++) {
        if (i == target || is_listed(job->ignored, ignored_count, in->header[i]))
            continue;
        if (!*in->header[i])
            return BAD_INPUT("%s: column %" PRId64
                             " has no name; name it, or leave it out with --ignore ''",
                             in->name, i + 1);
        job->names[(*count)++] = in->header[i];
    }
    if (*count == 0 || *count > IK_GP_MAX_INPUTS)
        return BAD_INPUT("%s has %" PRId64 " input columns, and a fit takes 1 to %d", in->name,
                         *count, IK_GP_MAX_INPUTS);
    job->names[(*count)++] = in->header[target];
    return EXIT_OK;
}

static int read_named(table *numbers, records *in, const char **names, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        TRY(table_choose(numbers, in, names[k]));
    return table_read_all(numbers, in);
}

static int pick_rows(const table *from, const int64_t *rows, int64_t count, table *to) {
    size_t row_bytes = (size_t)from->columns * sizeof(double);
    *to = (table){.columns = from->columns, .rows = count};
    TRY(resize(&to->values, (size_t)count, row_bytes));
    for (int64_t i = 0; i < count; i++)
        memcpy(to->values + i * to->columns, from->values + rows[i] * to->columns, row_bytes);
    return EXIT_OK;
}

static int hold_out(fit_job *job, double fraction) {
    int64_t n = job->training.rows, sizes[2];
    TRY(check(ik_random_split_sizes(n, (double[]){1 - fraction, fraction}, 2, sizes)));
    if (sizes[0] == 0 || sizes[1] == 0)
        return BAD_INPUT("--holdout %g of %" PRId64 " rows leaves none to %s on", fraction, n,
                         sizes[0] ? "test" : "train");
    TRY(resize(&job->order, (size_t)n, sizeof *job->order));
    ik_tensor order = ik_vector(job->order, (ik_device){0}, IK_INT64, n);
    TRY(check(
        ik_random_permutation(NULL, &(ik_random_key){.seed = job->options.seed}, n, 0, 1, &order)));
    TRY(pick_rows(&job->training, job->order + sizes[0], sizes[1], &job->test));
    table all = job->training;
    int status = pick_rows(&all, job->order, sizes[0], &job->training);
    table_free(&all);
    return status;
}

static int read_tables(fit_job *job) {
    const fit_flags *flags = &job->flags;
    double fraction = 0;
    int64_t count = 0;
    if (flags->holdout)
        TRY(parse_number("--holdout", flags->holdout, &fraction));
    if (flags->holdout && !(fraction > 0 && fraction < 1))
        return BAD_INPUT("--holdout is %s, but must lie between 0 and 1", flags->holdout);
    if (flags->holdout && flags->test)
        return BAD_INPUT("give --test or --holdout, not both");
    TRY(records_open(&job->data, flags->data));
    TRY(check_header(&job->data));
    TRY(choose_names(job, &count));
    TRY(read_named(&job->training, &job->data, job->names, count));
    if (!flags->test)
        return flags->holdout ? hold_out(job, fraction) : EXIT_OK;
    TRY(records_open(&job->test_data, flags->test));
    return read_named(&job->test, &job->test_data, job->names, count);
}

/* ---- Fitting ---- */

/* Before the fit, which may take long. */
static int check_model_path(const fit_flags *flags) {
    output trial = {0};
    if (!flags->output)
        return EXIT_OK;
    if (strcmp(flags->output, "-") == 0)
        return BAD_INPUT("a model cannot go to standard output: give -o a file's name");
    TRY(refuse_overwriting(flags->output, flags->data));
    TRY(refuse_overwriting(flags->output, flags->test));
    TRY(output_open(&trial, flags->output));
    output_close(&trial, EXIT_FAILED);
    return EXIT_OK;
}

static int fit(fit_job *job) {
    int64_t inputs = job->training.columns - 1;
    ik_tensor x = table_view(&job->training, 0, inputs), y = table_view(&job->training, inputs, 1);
    y.ndim = 1;
    progress_bar bar = {.started = seconds_now()};
    ik_gp_options options = job->options;
    options.input_names = job->names;
    options.target_name = job->names[inputs];
    options.progress = !job->flags.quiet && isatty(STDERR_FILENO) ? progress_draw : NULL;
    options.user = &bar;
    ik_status status = ik_gp_fit(&options, &x, &y, NULL, &job->model);
    progress_clear(&bar);
    job->seconds = seconds_now() - bar.started;
    return check(status);
}

static int score(fit_job *job) {
    const table *test = &job->test;
    int64_t m = test->rows, inputs = test->columns - 1, covered = 0;
    TRY(resize(&job->predictions, 2 * (size_t)m, sizeof(double)));
    const double *means = job->predictions, *deviations = means + m;
    ik_tensor x = table_view(test, 0, inputs), mean = ik_vector(means, x.device, IK_FLOAT64, m);
    ik_tensor deviation = ik_vector(deviations, x.device, IK_FLOAT64, m);
    ik_gp_prediction prediction = {sizeof prediction, .include_noise = 1, .cancel = &stop_signal,
                                   .mean = &mean, .deviation = &deviation};
    TRY(check(ik_gp_predict(job->model, &x, &prediction)));
    double squares = 0, surprise = 0;
    for (int64_t i = 0; i < m; i++) {
        double error = test->values[i * test->columns + inputs] - means[i],
               z = error / deviations[i];
        squares += error * error;
        surprise += (z * z + log(2 * M_PI)) / 2 + log(deviations[i]);
        covered += fabs(z) <= Z95;
    }
    job->scores = (test_scores){sqrt(squares / (double)m), surprise / (double)m,
                                (double)covered / (double)m, prediction.variance_used};
    return EXIT_OK;
}

/* ---- Reporting ---- */

static int report_json(const fit_job *job, const ik_gp_summary *summary) {
    json_t *result = summary_json(summary), *devices = json_array();
    const test_scores *scores = &job->scores;
    int failed = 0;
    for (int64_t i = 0; i < job->options.device_count; i++)
        failed |= json_array_append_new(devices, json_string(ik_device_name(job->devices[i]).text));
    failed |= json_object_set_new(result, "devices", devices);
    failed |= json_object_set_new(result, "seconds", json_real(job->seconds));
    if (job->test.rows)
        failed |= json_object_set_new(result, "test",
                                      json_pack("{s:I, s:f, s:o?, s:f, s:s}", "rows",
                                                (json_int_t)job->test.rows, "rmse", scores->rmse,
                                                "nll", json_real(scores->nll), "coverage95",
                                                scores->coverage, "variance", scores->variance));
    if (failed)
        json_decref(result);
    return print_json(failed ? NULL : result);
}

static void report_text(const fit_job *job, const ik_gp_summary *summary) {
    const test_scores *scores = &job->scores;
    print_summary(summary);
    printf("\nFitted in %.3g s on ", job->seconds);
    for (int64_t i = 0; i < job->options.device_count; i++)
        printf("%s%s", i ? ", " : "", ik_device_name(job->devices[i]).text);
    printf(".\n");
    if (job->test.rows)
        printf("On %" PRId64
               " test rows: RMSE %.4g, NLL %.3f, 95%% intervals cover %.1f%% (variance: %s).\n",
               job->test.rows, scores->rmse, scores->nll, 100 * scores->coverage, scores->variance);
    if (job->flags.output) {
        printf("Saved as ");
        print_text(job->flags.output, 0);
        putchar('\n');
    }
}

static int run(fit_job *job) {
    const fit_flags *flags = &job->flags;
    job->options = (ik_gp_options){sizeof job->options, .cancel = &stop_signal,
                                   .kernel = flags->kernel, .solver = flags->solver};
    TRY(parse_seed(flags->seed, &job->options.seed));
    TRY(check_model_path(flags));
    TRY(read_tables(job));
    TRY(parse_devices(flags->devices, &job->devices, &job->options.device_count));
    job->options.devices = job->devices;
    TRY(fit(job));
    if (flags->output)
        TRY(check(ik_gp_save(job->model, flags->output)));
    if (job->test.rows)
        TRY(score(job));
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(job->model, &summary)));
    for (int64_t i = 0; i < summary.warning_count; i++)
        WARN("%s", summary.warnings[i]);
    if (flags->json)
        return report_json(job, &summary);
    if (!flags->quiet)
        report_text(job, &summary);
    return EXIT_OK;
}

int command_gp_fit(const invocation *call) {
    fit_job job = {0};
    fit_flags *flags = &job.flags;
    const argument arguments[] = {
        {"DATA", NULL, "a table with a header, or - for standard input", &flags->data, 0},
        {"--target", "NAME", "the column to predict (default: the last)", &flags->target, 0},
        {"--ignore", "A,B", "columns that are not inputs", &flags->ignore, 0},
        {"--kernel", "K", "rbf, matern12, matern32 or matern52 (default)", &flags->kernel, 0},
        {"--solver", "S", "auto (default), cholesky or cg", &flags->solver, 0},
        {"--devices", "D,D", "cpu, cuda:N or all (default: first GPU, else cpu)", &flags->devices,
         0},
        {"--test", "FILE", "score the model on this table", &flags->test, 0},
        {"--holdout", "FRACTION", "keep this share of the rows back and score on it",
         &flags->holdout, 0},
        {"--seed", "N", "for the holdout and the solver (default: 0)", &flags->seed, 0},
        {"--output", "MODEL", "save the model", &flags->output, 'o'},
        {"--json", NULL, "print JSON instead of the summary", &flags->json, 0},
        {"--quiet", NULL, "no progress bar and no summary", &flags->quiet, 0},
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = run(&job);
    ik_gp_free(job.model);
    table_free(&job.training);
    table_free(&job.test);
    records_close(&job.data);
    records_close(&job.test_data);
    free(job.devices);
    free(job.ignored);
    free(job.names);
    free(job.order);
    free(job.predictions);
    return status;
}
