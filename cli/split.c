/* isokern split: deals a table's rows out to several files, in constant memory.
 *
 * The permutation depends on the number of rows, so one pass counts them. In the second, the
 * inverse permutation gives each row's place, and the place gives its part.
 */
#include "output.h"
#include "records.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ROWS_AT_ONCE = 4096 };

typedef struct split_job {
    const char *data_path, *fraction_list, *output_list, *seed;
    ik_random_key key;
    char **fraction_texts, **paths;
    int64_t parts, rows;
    double *fractions;
    int64_t *ends; /* the place in the permutation where each part stops */
    output *outputs;
    int64_t opened;
    table_flags table;
    records data;
    grid row;
    FILE *copy; /* of input that cannot be read twice */
} split_job;

static int read_options(split_job *job) {
    if (!job->fraction_list || !job->output_list)
        return BAD_INPUT("name the parts, as in --fractions 0.8,0.2 -o train.csv,test.csv");
    int64_t files = 0;
    TRY(parse_seed(job->seed, &job->key.seed));
    TRY(split_list(job->fraction_list, &job->fraction_texts, &job->parts));
    TRY(split_list(job->output_list, &job->paths, &files));
    if (files != job->parts)
        return BAD_INPUT("--fractions has %" PRId64 " and --output has %" PRId64
                         ": give one file for each fraction",
                         job->parts, files);
    TRY(resize(&job->fractions, (size_t)files, sizeof *job->fractions));
    TRY(resize(&job->ends, (size_t)files, sizeof *job->ends));
    for (int64_t part = 0; part < files; part++) {
        TRY(parse_number("--fractions", job->fraction_texts[part], &job->fractions[part]));
        if (!*job->paths[part])
            return BAD_INPUT("--output has an empty name");
    }
    /* Refuses bad fractions now, and not after a long first pass. */
    return check(ik_random_split_sizes(0, job->fractions, files, job->ends));
}

/* ---- The outputs ---- */

static int open_outputs(split_job *job) {
    const char *input = job->data.source.stream == stdin ? "/dev/stdin" : job->data_path;
    TRY(resize(&job->outputs, (size_t)job->parts, sizeof *job->outputs));
    memset(job->outputs, 0, (size_t)job->parts * sizeof *job->outputs);
    for (int64_t part = 0; part < job->parts; part++) {
        TRY(refuse_overwriting(job->paths[part], input));
        TRY(output_open(&job->outputs[job->opened++], job->paths[part]));
        for (int64_t other = 0; other < part; other++)
            if (same_destination(job->paths[other], job->paths[part]))
                return BAD_INPUT("the outputs '%s' and '%s' are the same file", job->paths[other],
                                 job->paths[part]);
    }
    return EXIT_OK;
}

/* A full disk must show before the first part replaces an older one: parts of two different splits
 * would share rows. */
static int close_outputs(split_job *job, int status) {
    for (int64_t part = 0; status == EXIT_OK && part < job->opened; part++) {
        fflush(job->outputs[part].stream);
        status = output_check(&job->outputs[part]);
    }
    for (int64_t part = 0; part < job->opened; part++)
        status = output_close(&job->outputs[part], status);
    return status;
}

static int write_record(const records *in, const output *out) {
    if (in->raw.length)
        fwrite(in->raw.bytes, 1, in->raw.length, out->stream);
    return output_check(out);
}

/* ---- The first pass ---- */

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static int cannot_copy(void) {
    return FAILED("cannot keep a copy of the input in %s: %s; set TMPDIR to a folder with room",
                  temporary_folder(), strerror(errno));
}

/* The copy has no name, so nothing is left behind however we end. */
static int open_copy(split_job *job) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/isokern-XXXXXX", temporary_folder());
    int descriptor = mkstemp(path);
    if (descriptor < 0)
        return cannot_copy();
    unlink(path);
    job->copy = fdopen(descriptor, "wb");
    return job->copy ? EXIT_OK : cannot_copy();
}

static int open_data(split_job *job) {
    struct stat about;
    if (strcmp(job->data_path, "-") == 0 ||
        (stat(job->data_path, &about) == 0 && !S_ISREG(about.st_mode)))
        TRY(open_copy(job));
    job->data.source.copy = job->copy;
    return records_open(&job->data, job->data_path, &job->table);
}

static int read_row(split_job *job, bool *found) {
    grid_clear(&job->row);
    return records_next(&job->data, &job->row, found);
}

/* Leaves the data at its header again. */
static int count_rows(split_job *job) {
    for (bool found = true; found; job->rows += found)
        TRY(read_row(job, &found));
    records_explain(&job->data);
    char copy_path[32];
    snprintf(copy_path, sizeof copy_path, "/dev/fd/%d", job->copy ? fileno(job->copy) : -1);
    const char *name = job->data.name;
    records_close(&job->data);
    job->data.source.name = name;
    return records_open(&job->data, job->copy ? copy_path : job->data_path, &job->table);
}

/* ---- The second pass ---- */

static int size_parts(split_job *job) {
    TRY(check(ik_random_split_sizes(job->rows, job->fractions, job->parts, job->ends)));
    for (int64_t part = 0; part < job->parts; part++) {
        if (job->ends[part] == 0)
            WARN("%s has no rows", job->paths[part]);
        job->ends[part] += part ? job->ends[part - 1] : 0;
    }
    return EXIT_OK;
}

static int read_counted(split_job *job, bool expected) {
    bool found = false;
    TRY(read_row(job, &found));
    return found == expected ? EXIT_OK
                             : FAILED("%s changed while it was being split", job->data.name);
}

static int deal_rows(split_job *job, int64_t first, int64_t count) {
    int64_t rows[ROWS_AT_ONCE] = {0}, places[ROWS_AT_ONCE] = {0};
    for (int64_t i = 0; i < count; i++)
        rows[i] = first + i;
    const ik_device cpu = {IK_DEVICE_CPU, 0};
    ik_tensor values = ik_vector(rows, cpu, IK_INT64, count);
    ik_tensor out = ik_vector(places, cpu, IK_INT64, count);
    TRY(check(ik_random_permutation_inverse(NULL, &job->key, job->rows, &values, &out)));
    for (int64_t i = 0; i < count; i++) {
        int64_t part = 0;
        while (places[i] >= job->ends[part])
            part++;
        TRY(read_counted(job, true));
        TRY(write_record(&job->data, &job->outputs[part]));
    }
    return EXIT_OK;
}

static int run(split_job *job) {
    TRY(read_options(job));
    TRY(open_data(job));
    TRY(open_outputs(job));
    TRY(count_rows(job));
    TRY(size_parts(job));
    for (int64_t part = 0; part < job->parts; part++) {
        fputs(job->data.source.marked ? "\xef\xbb\xbf" : "", job->outputs[part].stream);
        TRY(write_record(&job->data, &job->outputs[part]));
    }
    for (int64_t first = 0; first < job->rows; first += ROWS_AT_ONCE)
        TRY(deal_rows(job, first,
                      job->rows - first < ROWS_AT_ONCE ? job->rows - first : ROWS_AT_ONCE));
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
    int status = close_outputs(&job, run(&job));
    records_close(&job.data);
    grid_free(&job.row);
    if (job.copy)
        fclose(job.copy);
    free(job.outputs);
    free(job.ends);
    free(job.fractions);
    free(job.paths);
    free(job.fraction_texts);
    return status;
}
