/* Streams a table through a model, a batch of rows at a time. */
#include "columns.h"
#include "predictor.h"
#include "unseen.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH_TEXT_BYTES = 4 << 20 };

typedef struct table_job {
    predictor *predictor;
    const ik_schema *schema;
    ik_schema *noise_schema; /* of one column, or none */
    bool noise_asked;        /* by --noise-column, and not just remembered */
    records data;
    bound_columns bound;
    int64_t incomplete, without_noise;
    unseen_tally unseen;

    /* The batch. The arrays of numbers hold its complete rows alone. */
    grid rows;
    int64_t point_of[BATCH_ROWS]; /* -1 for an incomplete row */
    int64_t point_count;
    double *points, known_noise[BATCH_ROWS];
} table_job;

static bool exposes_cells(const records *in) {
    return !strchr(",;\t", in->layout.separator) && in->layout.separator != NO_SEPARATOR;
}

static void write_header(const table_job *job) {
    const records *in = &job->data;
    for (int64_t column = 0; column < in->columns; column++)
        put_cell(records_header_cell(in, column), exposes_cells(in) || in->layout.commented,
                 job->predictor->out.stream);
    put_result_names(job->predictor);
}

static int write_batch(const table_job *job) {
    bool exposed = exposes_cells(&job->data);
    for (int64_t row = 0; row < job->rows.row_count; row++) {
        for (int64_t column = 0; column < job->data.columns; column++)
            put_cell(grid_cell(&job->rows, row, column), exposed, job->predictor->out.stream);
        put_results(job->predictor, job->point_of[row]);
    }
    return output_check(&job->predictor->out);
}

static int encode_batch(table_job *job) {
    int64_t inputs = ik_schema_inputs(job->schema), noise = ik_schema_columns(job->schema);
    job->point_count = 0;
    for (int64_t row = 0; row < job->rows.row_count; row++) {
        double *point = job->points + job->point_count * inputs;
        double *known = &job->known_noise[job->point_count];
        memset(point, 0, (size_t)inputs * sizeof *point);
        *known = 0;
        TRY(encode_row(&job->bound, 0, job->schema, &job->data, &job->rows, row, point));
        TRY(encode_row(&job->bound, noise, job->noise_schema, &job->data, &job->rows, row, known));
        TRY(check_variance(&job->bound, noise, &job->data, &job->rows, row, *known));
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
    for (int64_t row = 0; row < job->rows.row_count; row++) {
        int64_t point = job->point_of[row], index = point < 0 ? -1 : job->predictor->unseen[point];
        if (index < 0)
            continue;
        int64_t source = job->bound.sources[index];
        const char *cell = grid_cell(&job->rows, row, source);
        if (!job->predictor->allow_unseen)
            return records_refuse(&job->data, &job->rows, row, source,
                                  "'%.60s' was not seen in the fit", cell);
        unseen_add(&job->unseen, job->data.header[source], cell);
    }
    return EXIT_OK;
}

/* The first batch settles the notation. The header waits for it, so that an early error prints
 * nothing. */
static int stream_rows(table_job *job) {
    int64_t inputs = ik_schema_inputs(job->schema);
    TRY(resize(&job->points, BATCH_ROWS, (size_t)inputs * sizeof(double)));
    for (bool first = true, more = true; more; first = false) {
        grid_clear(&job->rows);
        while (more && job->rows.row_count < BATCH_ROWS && job->rows.text_bytes < BATCH_TEXT_BYTES)
            TRY(records_next(&job->data, &job->rows, &more));
        if (first)
            TRY(settle_notations(&job->bound, &job->data, &job->rows));
        TRY(encode_batch(job));
        TRY(predictor_run(job->predictor, job->points, job->point_count, inputs,
                          job->noise_schema ? job->known_noise : NULL));
        TRY(count_unseen(job));
        if (first)
            write_header(job);
        TRY(write_batch(job));
    }
    return EXIT_OK;
}

static int bind_columns(table_job *job, const char *noise_column) {
    const predictor *p = job->predictor;
    const records *in = &job->data;
    int64_t noise = IK_NAME_ABSENT;
    job->bound.allow_unseen = p->allow_unseen;
    job->noise_asked = noise_column != NULL;
    TRY(bind_schema(&job->bound, in, job->schema, p->summary.input_used));
    if (!noise_column && p->with_noise && p->summary.noise_name) {
        TRY(check(ik_names_match(&p->summary.noise_name, 1, in->header, in->columns, &noise)));
        noise_column = noise == IK_NAME_ABSENT ? NULL : p->summary.noise_name;
    }
    if (!noise_column)
        return EXIT_OK;
    TRY(records_find(in, &noise_column, 1, &noise));
    TRY(check(ik_schema_new(&job->noise_schema)));
    TRY(check(ik_schema_add(job->noise_schema, &(ik_column){sizeof(ik_column), .name = "noise"})));
    return bind_column(&job->bound, noise);
}

static void explain_table(const table_job *job) {
    const predictor *p = job->predictor;
    const records *in = &job->data;
    records_explain(in);
    if (job->incomplete)
        WARN("%s: %" PRId64 " of %" PRId64 " rows %s missing cells, and so no results", in->name,
             job->incomplete, in->row, job->incomplete == 1 ? "has" : "have");
    if (!job->noise_schema)
        warn_of_absent_noise(p, in->name);
    if (job->without_noise)
        WARN("%s: '%s' is missing in %" PRId64 " of %" PRId64
             " rows, where std has the training rows' mean known variance in its place",
             in->name, p->summary.noise_name, job->without_noise, in->row);
    unseen_note(&job->unseen, in->row, "rows");
    for (int64_t column = 0; column < in->columns; column++)
        for (int i = 0; i < RESULTS; i++)
            if (strcmp(in->header[column], p->result_names[i]) == 0)
                WARN("%s already has a column '%s'; the new one is the later", in->name,
                     p->result_names[i]);
}

int predict_table(predictor *p, const char *path, const table_flags *flags,
                  const char *noise_column, const char *output_path) {
    table_job job = {p, .schema = ik_gp_schema(p->model)};
    int status = records_open(&job.data, path, flags);
    if (status == EXIT_OK)
        status = bind_columns(&job, noise_column);
    if (status == EXIT_OK)
        status = output_open(&p->out, output_path);
    if (status == EXIT_OK)
        status = stream_rows(&job);
    if (status == EXIT_OK)
        explain_table(&job);
    records_close(&job.data);
    ik_schema_free(job.noise_schema);
    bound_columns_free(&job.bound);
    grid_free(&job.rows);
    free(job.points);
    return status;
}
