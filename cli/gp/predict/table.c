/* Streams a table through a model, a batch of rows at a time. */
#include "gp/data/columns.h"
#include "gp/data/unseen.h"
#include "gp/predict/predictor.h"

#include <math.h>
#include <string.h>

enum { BATCH_TEXT_BYTES = 4 << 20 };

typedef struct table_job {
    predictor *predictor;
    const ik_schema *schema;
    ik_schema *noise_schema; /* of one column, or none */
    bool noise_asked;        /* by --noise-column, and not just remembered */
    table_file data;
    bound_columns bound;
    int64_t incomplete, totals, without_noise;
    double marker; /* the first value that may mark missing cells, or 0 */
    int64_t marked_column;
    unseen_tally unseen;

    /* The batch. The arrays of numbers hold its complete rows alone. */
    int64_t point_of[BATCH_ROWS]; /* -1 for an incomplete row */
    int64_t point_count;
    double *points, known_noise[BATCH_ROWS];
} table_job;

static bool exposes_cells(const ik_table_info *info) {
    return info->is_workbook || (info->separator && !strchr(",;\t", info->separator));
}

static void write_header(const table_job *job) {
    const ik_table_info *info = &job->data.info;
    const output *out = &job->predictor->out;
    for (int64_t column = 0; column < info->columns; column++) {
        if (column)
            putc(',', out->stream);
        put_cell(out, (info->header ? info->header : info->names)[column], exposes_cells(info));
    }
    put_result_names(job->predictor);
}

static int write_batch(const table_job *job) {
    const table_file *in = &job->data;
    const output *out = &job->predictor->out;
    bool exposed = exposes_cells(&in->info);
    for (int64_t row = 0; row < in->count; row++) {
        for (int64_t column = 0; column < in->info.columns; column++) {
            if (column)
                putc_unlocked(',', out->stream);
            put_cell(out, table_cell(in, row, column), exposed);
        }
        put_results(job->predictor, job->point_of[row]);
    }
    return output_check(out);
}

static void look_for_markers(table_job *job, int64_t inputs) {
    for (int64_t i = 0; job->marker == 0 && i < ik_schema_columns(job->schema); i++) {
        const bound_column *column = &job->bound.at[i];
        job->marked_column = column->source;
        if (column->known.kind == IK_CELL_NUMBER)
            job->marker = ik_find_missing_marker(job->points + column->known.first_input,
                                                 job->point_count, inputs);
    }
}

static int encode_batch(table_job *job) {
    int64_t inputs = ik_schema_inputs(job->schema), noise = ik_schema_columns(job->schema);
    job->point_count = 0;
    for (int64_t row = 0; row < job->data.count; row++) {
        double *point = job->points + job->point_count * inputs;
        double *known = &job->known_noise[job->point_count];
        memset(point, 0, (size_t)inputs * sizeof *point);
        *known = 0;
        bool is_total = false;
        TRY(encode_row(&job->bound, 0, job->schema, &job->data, row, point, &is_total));
        if (is_total) {
            job->point_of[row] = -1;
            job->totals++;
            continue;
        }
        TRY(encode_row(&job->bound, noise, job->noise_schema, &job->data, row, known, NULL));
        TRY(check_variance(&job->bound, noise, &job->data, row, *known));
        bool complete = !has_missing(point, inputs) && !(job->noise_asked && isnan(*known));
        if (complete && isnan(*known)) {
            *known = job->predictor->summary.mean_known_noise;
            job->without_noise++;
        }
        job->point_of[row] = complete ? job->point_count++ : -1;
        job->incomplete += !complete;
    }
    return EXIT_OK;
}

/* The schema may list a category that only held-out rows had, so the model has the last word. */
static int count_unseen(table_job *job) {
    for (int64_t row = 0; row < job->data.count; row++) {
        int64_t point = job->point_of[row], index = point < 0 ? -1 : job->predictor->unseen[point];
        if (index < 0)
            continue;
        int64_t source = job->bound.at[index].source;
        const char *cell = table_cell(&job->data, row, source);
        if (!job->predictor->allow_unseen)
            return table_refuse(&job->data, row, source, "'%.60s' was not seen in the fit", cell);
        unseen_add(&job->unseen, job->data.info.names[source], cell);
    }
    return EXIT_OK;
}

/* The header waits for the first batch, so that an early error prints nothing. */
static int stream_rows(table_job *job) {
    int64_t inputs = ik_schema_inputs(job->schema);
    TRY(NEW(job->points, BATCH_ROWS * inputs));
    for (bool first = true;; first = false) {
        TRY(table_read(&job->data, BATCH_ROWS, BATCH_TEXT_BYTES));
        if (!first && !job->data.count)
            return EXIT_OK;
        TRY(settle_notations(&job->bound, &job->data));
        TRY(encode_batch(job));
        look_for_markers(job, inputs);
        TRY(predictor_run(job->predictor, job->points, job->point_count, inputs,
                          job->noise_schema ? job->known_noise : NULL));
        TRY(count_unseen(job));
        if (first)
            write_header(job);
        TRY(write_batch(job));
    }
}

static int bind_columns(table_job *job, const char *noise_column) {
    const predictor *p = job->predictor;
    const table_file *in = &job->data;
    int64_t noise = IK_NAME_ABSENT;
    job->bound.allow_unseen = p->allow_unseen;
    TRY(table_check_sheet(in));
    job->noise_asked = noise_column != NULL;
    TRY(bind_schema(&job->bound, in, job->schema, p->summary.input_used));
    if (!noise_column && p->with_noise && p->variance && p->summary.noise_name) {
        TRY(check(
            ik_names_match(&p->summary.noise_name, 1, in->info.names, in->info.columns, &noise)));
        noise_column = noise == IK_NAME_ABSENT ? NULL : p->summary.noise_name;
    }
    if (!noise_column)
        return EXIT_OK;
    TRY(table_find(in, &noise_column, 1, &noise));
    TRY(check(ik_schema_new(&job->noise_schema)));
    TRY(check(ik_schema_add(job->noise_schema, &(ik_column){sizeof(ik_column), .name = "noise"})));
    return bind_column(&job->bound, noise);
}

static void explain_table(const table_job *job) {
    const predictor *p = job->predictor;
    const table_file *in = &job->data;
    table_explain(in);
    if (job->incomplete)
        WARN("%s: %" PRId64 " of %" PRId64 " rows %s missing cells, and so no results",
             in->info.name, job->incomplete, in->info.rows, job->incomplete == 1 ? "has" : "have");
    if (job->totals)
        NOTE("%s: %" PRId64 " of %" PRId64 " rows %s labelled as totals, and so without results",
             in->info.name, job->totals, in->info.rows, job->totals == 1 ? "is" : "are");
    if (job->marker != 0 && !in->flags->missing)
        WARN(
            "%s: in '%s', %.10g stands far from the other values; if it marks a missing cell, give "
            "--missing %.10g",
            in->info.name, in->info.names[job->marked_column], job->marker, job->marker);
    if (!job->noise_schema)
        warn_of_absent_noise(p, in->info.name);
    if (job->without_noise)
        WARN("%s: '%s' is missing in %" PRId64 " of %" PRId64
             " rows, where std has the training rows' mean known variance in its place",
             in->info.name, p->summary.noise_name, job->without_noise, in->info.rows);
    unseen_note(&job->unseen, in->info.rows, "rows");
    for (int64_t column = 0; column < in->info.columns; column++)
        for (int64_t i = 0; i < p->result_count; i++)
            if (strcmp(in->info.names[column], p->result_names[i]) == 0)
                WARN("%s already has a column '%s'; the new one is the later", in->info.name,
                     p->result_names[i]);
}

static int run(table_job *job, const char *path, const table_flags *flags, const char *noise_column,
               const char *output_path) {
    predictor *p = job->predictor;
    TRY(table_open(&job->data, path, flags, (ik_table_options){.expected = p->first_used.name}));
    TRY(bind_columns(job, noise_column));
    TRY(output_open(&p->out, output_path));
    TRY(stream_rows(job));
    explain_table(job);
    return EXIT_OK;
}

int predict_table(predictor *p, const char *path, const table_flags *flags,
                  const char *noise_column, const char *output_path) {
    table_job job = {p, .schema = ik_gp_schema(p->model)};
    int status = run(&job, path, flags, noise_column, output_path);
    table_close(&job.data);
    ik_schema_free(job.noise_schema);
    bound_columns_free(&job.bound);
    return status;
}
