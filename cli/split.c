/* isokern split: deals a table's rows out to several files, in constant memory.
 *
 * The permutation depends on the number of rows, so one pass counts them. In the second, the
 * inverse permutation gives each row's place, and the place gives its part.
 */
#include "output.h"
#include "records.h"

#include <errno.h>
#include <libgen.h>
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
    records data;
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

/* The file itself may not exist yet, so its identity is its folder's and its name. */
static bool locate(const output *out, struct stat *folder, const char **name) {
    char path[PATH_MAX];
    const char *slash = strrchr(out->file.target, '/');
    *name = slash ? slash + 1 : out->file.target;
    return out->file.draft[0] &&
           stat(dirname(memcpy(path, out->file.target, sizeof path)), folder) == 0;
}

static bool same_destination(const output *a, const output *b) {
    if (!a->path || !b->path)
        return a->path == b->path;
    struct stat folder_a, folder_b;
    const char *name_a, *name_b;
    return locate(a, &folder_a, &name_a) && locate(b, &folder_b, &name_b) &&
           folder_a.st_dev == folder_b.st_dev && folder_a.st_ino == folder_b.st_ino &&
           strcmp(name_a, name_b) == 0;
}

static int open_outputs(split_job *job) {
    const char *input = job->data.stream == stdin ? "/dev/stdin" : job->data_path;
    TRY(resize(&job->outputs, (size_t)job->parts, sizeof *job->outputs));
    memset(job->outputs, 0, (size_t)job->parts * sizeof *job->outputs);
    for (int64_t part = 0; part < job->parts; part++) {
        TRY(refuse_overwriting(job->paths[part], input));
        TRY(output_open(&job->outputs[job->opened++], job->paths[part]));
        for (int64_t other = 0; other < part; other++)
            if (same_destination(&job->outputs[other], &job->outputs[part]))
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
    fwrite(in->raw, 1, in->raw_length, out->stream);
    return output_check(out);
}

/* ---- The first pass ---- */

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static int cannot_copy(const split_job *job) {
    return FAILED("cannot keep a copy of %s in %s: %s; set TMPDIR to a folder with room",
                  job->data.name, temporary_folder(), strerror(errno));
}

/* The copy has no name, so nothing is left behind however we end. */
static int open_copy(split_job *job) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/isokern-XXXXXX", temporary_folder());
    int descriptor = mkstemp(path);
    if (descriptor < 0)
        return cannot_copy(job);
    unlink(path);
    job->copy = fdopen(descriptor, "wb");
    return job->copy ? EXIT_OK : cannot_copy(job);
}

/* Leaves the data at its header again. */
static int count_rows(split_job *job) {
    records *in = &job->data;
    struct stat source;
    if (in->stream == stdin || fstat(fileno(in->stream), &source) != 0 || !S_ISREG(source.st_mode))
        TRY(open_copy(job));
    for (bool found = true; found; job->rows += found) {
        if (job->copy && fwrite(in->raw, 1, in->raw_length, job->copy) != in->raw_length)
            return cannot_copy(job);
        TRY(records_next(in, &found));
    }
    if (job->copy && fflush(job->copy) != 0)
        return cannot_copy(job);
    char copy_path[32];
    snprintf(copy_path, sizeof copy_path, "/dev/fd/%d", job->copy ? fileno(job->copy) : -1);
    records_close(in);
    return records_open(in, job->copy ? copy_path : job->data_path);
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

static int read_counted(records *in, bool expected) {
    bool found = false;
    TRY(records_next(in, &found));
    return found == expected ? EXIT_OK : FAILED("%s changed while it was being split", in->name);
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
        TRY(read_counted(&job->data, true));
        TRY(write_record(&job->data, &job->outputs[part]));
    }
    return EXIT_OK;
}

static int run(split_job *job) {
    TRY(read_options(job));
    TRY(records_open(&job->data, job->data_path));
    TRY(open_outputs(job));
    TRY(count_rows(job));
    TRY(size_parts(job));
    for (int64_t part = 0; part < job->parts; part++)
        TRY(write_record(&job->data, &job->outputs[part]));
    for (int64_t first = 0; first < job->rows; first += ROWS_AT_ONCE)
        TRY(deal_rows(job, first,
                      job->rows - first < ROWS_AT_ONCE ? job->rows - first : ROWS_AT_ONCE));
    return read_counted(&job->data, false);
}

int command_split(const invocation *call) {
    split_job job = {0};
    const argument arguments[] = {
        {"DATA", NULL, "a table with a header, or - for standard input", &job.data_path, 0},
        {"--fractions", "F,F", "each part's share of the rows; they sum to 1", &job.fraction_list,
         0},
        {"--output", "A,B", "a file for each part", &job.output_list, 'o'},
        {"--seed", "N", "chooses the rows (default: 0)", &job.seed, 0},
        {0},
    };
    TRY(parse_arguments(call, arguments));
    int status = close_outputs(&job, run(&job));
    records_close(&job.data);
    if (job.copy)
        fclose(job.copy);
    free(job.outputs);
    free(job.ends);
    free(job.fractions);
    free(job.paths);
    free(job.fraction_texts);
    return status;
}
