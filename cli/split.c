/* isokern split: deals a table's rows out to several files, in constant memory.
 *
 * The permutation depends on the number of rows, so one pass counts them. In the second, the
 * inverse permutation gives each row's place, and the place gives its part.
 */
#include "output.h"
#include "table_file.h"

#include <string.h>

enum { ROWS_AT_ONCE = 4096, BYTES_AT_ONCE = 1 << 20 };

typedef struct split_job {
    const char *data_path, *fraction_list, *output_list, *seed;
    ik_random_key key;
    char **paths;
    int64_t parts;
    int64_t rows, first_kept, kept; /* all of the table's, and the run that is dealt out */
    double *fractions;
    int64_t *ends; /* the place in the permutation where each part stops */
    output *outputs;
    table_flags table;
    table_file data;
} split_job;

static int read_options(split_job *job) {
    if (!job->fraction_list || !job->output_list)
        return BAD_INPUT("name the parts, as in --fractions 0.8,0.2 -o train.csv,test.csv");
    char **fractions = NULL;
    int64_t files = 0;
    TRY(parse_seed(job->seed, &job->key.seed));
    TRY(split_list(job->fraction_list, &fractions, &job->parts));
    TRY(split_list(job->output_list, &job->paths, &files));
    if (files != job->parts)
        return BAD_INPUT("--fractions has %" PRId64 " and --output has %" PRId64
                         ": give one file for each fraction",
                         job->parts, files);
    TRY(NEW(job->fractions, files));
    TRY(NEW(job->ends, files));
    for (int64_t part = 0; part < files; part++) {
        TRY(parse_number("--fractions", fractions[part], &job->fractions[part]));
        if (!*job->paths[part])
            return BAD_INPUT("--output has an empty name");
    }
    /* Refuses bad fractions now, and not after a long first pass. */
    return check(ik_random_split_sizes(0, job->fractions, files, job->ends));
}

/* ---- The outputs ---- */

static int open_outputs(split_job *job) {
    signal(SIGPIPE, SIG_IGN); /* so that a pipe that closes leaves no draft of another part */
    TRY(NEW(job->outputs, job->parts));
    for (int64_t part = 0; part < job->parts; part++) {
        TRY(refuse_overwriting(job->paths[part], job->data_path));
        for (int64_t other = 0; other < part; other++)
            if (same_destination(job->paths[other], job->paths[part]))
                return BAD_INPUT("the outputs '%s' and '%s' are the same file", job->paths[other],
                                 job->paths[part]);
    }
    for (int64_t part = 0; part < job->parts; part++)
        TRY(output_open(&job->outputs[part], job->paths[part]));
    return EXIT_OK;
}

/* For what is no one line of text: a workbook's row, or with a negative `row` a joined header. */
static void put_cells(const table_file *in, int64_t row, const output *out) {
    const ik_table_info *info = &in->info;
    const char *gap = info->separator == ' '
                          ? "  "
                          : (char[]){info->separator ? (char)info->separator : ',', '\0'};
    for (int64_t column = 0; column < info->columns; column++) {
        const char *cell = row < 0 ? info->header[column] : table_cell(in, row, column);
        bool spaced =
            info->separator && strchr(cell, info->separator) && !strpbrk(cell, ",;\t\"\r\n");
        fputs_unlocked(column ? gap : "", out->stream);
        fputs_unlocked(spaced ? "\"" : "", out->stream);
        put_cell(out, cell, info->is_workbook);
        fputs_unlocked(spaced ? "\"" : "", out->stream);
    }
    putc_unlocked('\n', out->stream);
}

static int write_header(const table_file *in, const output *out) {
    if (in->info.has_byte_order_mark)
        fputs("\xef\xbb\xbf", out->stream);
    if (in->info.header_text)
        put_text(out, in->info.header_text, strlen(in->info.header_text));
    else if (in->info.header)
        put_cells(in, -1, out);
    return output_check(out);
}

static int write_row(const table_file *in, const output *out) {
    size_t length = 0;
    const char *text = ik_table_row_text(in->table, &length);
    if (text)
        put_text(out, text, length);
    else
        put_cells(in, 0, out);
    return output_check(out);
}

/* ---- The first pass ---- */

/* Leaves the data at its first row again. */
static int count_rows(split_job *job) {
    table_file *in = &job->data;
    do
        TRY(table_read(in, ROWS_AT_ONCE, BYTES_AT_ONCE));
    while (in->count);
    table_explain(in);
    job->rows = in->info.rows;
    job->first_kept = in->info.first_kept;
    job->kept = in->info.kept;
    return check(ik_table_rewind(in->table));
}

/* ---- The second pass ---- */

static int size_parts(split_job *job) {
    TRY(check(ik_random_split_sizes(job->kept, job->fractions, job->parts, job->ends)));
    for (int64_t part = 0; part < job->parts; part++) {
        if (job->ends[part] == 0)
            WARN("%s has no rows", job->paths[part]);
        job->ends[part] += part ? job->ends[part - 1] : 0;
    }
    return EXIT_OK;
}

static int read_counted(split_job *job, bool expected) {
    int64_t found = 0;
    TRY(check(ik_table_read(job->data.table, 1, 0, &found)));
    return found == expected ? EXIT_OK
                             : FAILED("%s changed while it was being split", job->data.info.name);
}

static int skip_rows(split_job *job, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        TRY(read_counted(job, true));
    return EXIT_OK;
}

static int deal_rows(split_job *job, int64_t first, int64_t count) {
    int64_t rows[ROWS_AT_ONCE] = {0}, places[ROWS_AT_ONCE] = {0};
    for (int64_t i = 0; i < count; i++)
        rows[i] = first + i;
    const ik_device cpu = {IK_DEVICE_CPU, 0};
    ik_tensor values = ik_vector(rows, cpu, IK_INT64, count);
    ik_tensor out = ik_vector(places, cpu, IK_INT64, count);
    TRY(check(ik_random_permutation_inverse(NULL, &job->key, job->kept, &values, &out)));
    for (int64_t i = 0; i < count; i++) {
        int64_t part = 0;
        while (places[i] >= job->ends[part])
            part++;
        TRY(read_counted(job, true));
        TRY(write_row(&job->data, &job->outputs[part]));
    }
    return EXIT_OK;
}

static int run(split_job *job) {
    TRY(read_options(job));
    ik_table_options options = {.find_totals = true, .rewindable = true};
    TRY(table_open(&job->data, job->data_path, &job->table, options));
    TRY(table_check_sheet(&job->data));
    TRY(open_outputs(job));
    TRY(count_rows(job));
    TRY(size_parts(job));
    for (int64_t part = 0; part < job->parts; part++)
        TRY(write_header(&job->data, &job->outputs[part]));
    TRY(skip_rows(job, job->first_kept));
    for (int64_t first = 0; first < job->kept; first += ROWS_AT_ONCE)
        TRY(deal_rows(job, first,
                      job->kept - first < ROWS_AT_ONCE ? job->kept - first : ROWS_AT_ONCE));
    TRY(skip_rows(job, job->rows - job->first_kept - job->kept));
    return read_counted(job, false);
}

int command_split(const invocation *call) {
    split_job job = {0};
    const argument arguments[] = {
        {"DATA", NULL, "a table, or - for standard input", &job.data_path, 0},
        {"--fractions", "F,F", "each part's share of the rows; they sum to 1", &job.fraction_list,
         0},
        {"--output", "A,B", "a file for each part", &job.output_list, 'o'},
        {"--seed", "N", "chooses the rows (default: 0)", &job.seed, 0},
        LAYOUT_ARGUMENTS(job.table),
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = run(&job);
    status = outputs_close(job.outputs, job.outputs ? job.parts : 0, status);
    table_close(&job.data);
    return status;
}
