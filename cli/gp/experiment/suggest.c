#include "gp/predict/cells.h"
#include "gp/predict/predictor.h"

#include <math.h>

typedef struct suggest_job {
    const char *model_path, *output_path, *device_names, *count, *goal, *ranges, *seed;
    predictor predictor;
    const ik_schema *schema;
    double *lower, *upper, *step, *row; /* per input */
} suggest_job;

/* ---- Ranges ---- */

/* Into job->row. A comma parts the ranges, so the decimal mark is a point. */
static int read_cell(suggest_job *job, int64_t index, const char *cell) {
    ik_column column = column_at(job->schema, index);
    if (ik_schema_encode_cell(job->schema, index, &(ik_notation){.size = sizeof(ik_notation)}, cell,
                              job->row) != IK_OK)
        return BAD_INPUT("--range of '%s': %s", column.name, ik_last_error());
    return isnan(job->row[column.first_input])
               ? BAD_INPUT("--range of '%s': '%s' is no value", column.name, cell)
               : EXIT_OK;
}

static int read_categories(suggest_job *job, int64_t index, char *values) {
    ik_column column = column_at(job->schema, index);
    memset(job->upper + column.first_input, 0, (size_t)column.input_count * sizeof(double));
    while (values) {
        TRY(read_cell(job, index, strsep(&values, "|")));
        for (int64_t k = column.first_input; k < column.first_input + column.input_count; k++)
            job->upper[k] += job->row[k];
    }
    return EXIT_OK;
}

/* Times have colons of their own, so two points may part the fields instead. */
static int read_interval(suggest_job *job, int64_t index, char *text) {
    ik_column column = column_at(job->schema, index);
    const char *mark = strstr(text, "..") || column.kind == IK_CELL_TIME ? ".." : ":";
    char *fields[3] = {text};
    int count = 1;
    for (char *end; count < 3 && (end = strstr(fields[count - 1], mark)); count++) {
        *end = '\0';
        fields[count] = end + strlen(mark);
    }
    double *ends[] = {job->lower, job->upper};
    for (int side = 0; side < 2; side++) {
        const char *cell = fields[count > 1 ? side : 0];
        if (!*cell && count > 1)
            continue;
        TRY(read_cell(job, index, cell));
        ends[side][column.first_input] = job->row[column.first_input];
    }
    return count > 2 ? parse_number("a step of --range", fields[2], &job->step[column.first_input])
                     : EXIT_OK;
}

static int read_range(suggest_job *job, char *item) {
    const char *names[IK_SCHEMA_MAX_INPUTS], *name = item;
    int64_t columns = ik_schema_columns(job->schema), index = IK_NAME_ABSENT;
    char *value = strchr(item, '=');
    if (!value)
        return BAD_INPUT("--range needs values for '%s', as in dose=0:10", item);
    *value++ = '\0';
    for (int64_t i = 0; i < columns; i++)
        names[i] = column_at(job->schema, i).name;
    TRY(check(ik_names_match(&name, 1, names, columns, &index)));
    if (index < 0)
        return BAD_INPUT("--range names '%s', which is not one of the model's inputs", name);
    return (column_at(job->schema, index).categories ? read_categories : read_interval)(job, index,
                                                                                        value);
}

static int read_ranges(suggest_job *job) {
    int64_t inputs = ik_schema_inputs(job->schema), count = 0;
    char **items = NULL;
    double **arrays[] = {&job->lower, &job->upper, &job->step, &job->row};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        TRY(NEW(*arrays[i], inputs));
    for (int64_t k = 0; k < inputs; k++)
        job->lower[k] = job->upper[k] = NAN;
    TRY(split_list(job->ranges, &items, &count));
    for (int64_t i = 0; i < count; i++)
        TRY(read_range(job, items[i]));
    return EXIT_OK;
}

/* ---- The command ---- */

static void put_input(const suggest_job *job, const ik_column *column, const double *points,
                      int64_t count, int64_t row) {
    int64_t inputs = ik_schema_inputs(job->schema);
    const double *values = points + row * inputs + column->first_input;
    const output *out = &job->predictor.out;
    if (!column->categories)
        put_value(column, *values,
                  detail_needed(column, points + column->first_input, count, inputs), out);
    for (int64_t k = 0; k < column->category_count && column->categories; k++)
        if (values[k] > 0)
            put_cell(out, column->categories[k], true);
}

static int write_points(suggest_job *job, const double *points, int64_t count) {
    predictor *p = &job->predictor;
    TRY(output_open(&p->out, job->output_path));
    for (int64_t row = -1; row < count; row++) {
        ik_column column = {.size = sizeof column};
        for (int64_t i = 0; ik_schema_column(job->schema, i, &column) == IK_OK; i++) {
            if (row < 0)
                put_cell(&p->out, column.name, true);
            else
                put_input(job, &column, points, count, row);
            putc(',', p->out.stream);
        }
        if (row < 0)
            fputs("mean,std\n", p->out.stream);
        else
            fprintf(p->out.stream, "%.15g,%.15g\n", p->results[0][row], p->results[1][row]);
    }
    return output_check(&p->out);
}

static int run(suggest_job *job) {
    predictor *p = &job->predictor;
    ik_gp_suggestion request = {sizeof request, .cancel = &stop_signal};
    int64_t count = 1;
    int goal = 0;
    double *points = NULL;
    if (job->count)
        TRY(parse_count("--count", job->count, 1, IK_GP_MAX_SUGGESTIONS, &count));
    TRY(parse_choice("--goal", job->goal, (const char *const[]){"min", "max", NULL}, &goal));
    TRY(parse_seed(job->seed, &request.seed));
    TRY(refuse_overwriting(job->output_path ? job->output_path : "-", job->model_path));
    TRY(predictor_set_level(p, NULL));
    TRY(load_model(job->model_path, job->device_names, &p->model));
    TRY(predictor_open(p));
    job->schema = ik_gp_schema(p->model);
    TRY(read_ranges(job));
    TRY(NEW(points, count * p->summary.inputs));
    request.maximize = goal == 1;
    request.lower = job->lower;
    request.upper = job->upper;
    request.step = job->step;
    ik_tensor chosen = ik_matrix(points, (ik_device){0}, IK_FLOAT64, count, p->summary.inputs);
    TRY(check(ik_gp_suggest(p->model, &request, &chosen)));
    TRY(predictor_run(p, points, count, p->summary.inputs, NULL));
    if (!p->summary.converged)
        WARN("this model's fit did not converge; see isokern gp show");
    return write_points(job, points, count);
}

int command_gp_suggest(const invocation *call) {
    suggest_job job = {.predictor = {.summary.size = sizeof(ik_gp_summary),
                                     .variance = "auto",
                                     .with_noise = true}};
    const argument arguments[] = {
        {"MODEL", NULL, "a file from gp fit, of one target", &job.model_path, 0},
        {"--count", "N", "how many distinct points (default: 1)", &job.count, 0},
        {"--goal", "min|max", "which way the target should go (default: min)", &job.goal, 0},
        {"--range", "NAME=LOW:HIGH,..",
         "also LOW:HIGH:STEP, a value, or categories as A|B (default: as trained)", &job.ranges, 0},
        {"--seed", "N", "for the starts (default: 0)", &job.seed, 0},
        {"--output", "FILE", "write the CSV here (default: standard output)", &job.output_path,
         'o'},
        {"--devices", "D,D", "cpu, cuda:N or all (default: first GPU; cpu for few rows)",
         &job.device_names, 0},
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = output_close(&job.predictor.out, run(&job));
    ik_gp_free(job.predictor.model);
    return status;
}
