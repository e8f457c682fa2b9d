#include "gp/fit/checkpoint.h"

#include "io/safetensors.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char format_name[] = "isokern.gp.checkpoint";

typedef struct digits {
    char text[24];
} digits;

static digits digits_of(uint64_t number) {
    digits written;
    snprintf(written.text, sizeof written.text, "%" PRIu64, number);
    return written;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void ik_gp_checkpoint_delay(ik_gp_checkpoint *checkpoint, double seconds) {
    checkpoint->due = now() + seconds;
}

/* Messages finish the sentence "the file ...". */
static ik_status parse(ik_pool *pool, ik_safetensors *file, ik_gp_checkpoint *checkpoint,
                       bool resume) {
    ik_bytes bytes;
    const char *format = NULL, *job = NULL, *rows = NULL;
    double *at = NULL;
    IK_TRY(ik_safetensors_slurp(pool, checkpoint->path, &bytes));
    IK_TRY(ik_safetensors_open(bytes, file));
    if (json_unpack(file->metadata, "{s:s, s:s, s:s}", "format", &format, "job", &job, "rows",
                    &rows) != 0 ||
        strcmp(format, format_name) != 0)
        return IK_FAIL(IK_ERR_FILE, "is not a checkpoint");
    if (!resume)
        return IK_OK;
    if (strcmp(job, digits_of(checkpoint->fingerprint).text) != 0)
        return IK_FAIL(IK_ERR_FILE, "belongs to other rows, or another kernel, start or seed: "
                                    "repeat those, or start afresh");
    IK_TRY(
        ik_safetensors_read(pool, file, (ik_stored_array){"logarithms", &at, checkpoint->size, 0}));
    memcpy(checkpoint->at, at, (size_t)checkpoint->size * sizeof *at);
    checkpoint->rows = strtoll(rows, NULL, 10);
    return checkpoint->rows > 0 ? IK_OK : IK_FAIL(IK_ERR_FILE, "is damaged: it has no rows");
}

ik_status ik_gp_checkpoint_read(ik_gp_checkpoint *checkpoint, bool resume) {
    if (ik_group_rank(checkpoint->group) == 0 && checkpoint->path &&
        (access(checkpoint->path, F_OK) == 0 || errno != ENOENT)) {
        ik_pool pool = {0};
        ik_safetensors file = {0};
        ik_status status = parse(&pool, &file, checkpoint, resume);
        json_decref(file.header);
        if (status == IK_ERR_FILE)
            ik_set_error("the checkpoint '%s' %s", checkpoint->path, ik_last_error());
        IK_TRY(ik_pool_release(&pool, status));
    }
    IK_TRY(ik_group_broadcast(checkpoint->group, &checkpoint->rows, sizeof checkpoint->rows));
    return ik_group_broadcast(checkpoint->group, checkpoint->at,
                              checkpoint->rows ? (size_t)checkpoint->size * sizeof(double) : 0);
}

ik_status ik_gp_checkpoint_move(ik_gp_checkpoint *checkpoint, int64_t rows) {
    checkpoint->rows = rows;
    checkpoint->unsaved = checkpoint->path && ik_group_rank(checkpoint->group) == 0;
    return ik_gp_checkpoint_flush(checkpoint);
}

ik_status ik_gp_checkpoint_flush(ik_gp_checkpoint *checkpoint) {
    if (!checkpoint->unsaved || now() < checkpoint->due)
        return IK_OK;
    json_t *metadata = json_pack("{s:s, s:s, s:s}", "format", format_name, "job",
                                 digits_of(checkpoint->fingerprint).text, "rows",
                                 digits_of((uint64_t)checkpoint->rows).text);
    ik_pool pool = {0};
    ik_bytes file = {0};
    ik_stored_array array = {"logarithms", &checkpoint->at, checkpoint->size, 0};
    ik_status status = ik_safetensors_write(&pool, metadata, &array, 1, &file);
    json_decref(metadata);
    if (status == IK_OK)
        status = ik_safetensors_save(checkpoint->path, file);
    checkpoint->unsaved = status != IK_OK;
    return ik_pool_release(&pool, status);
}
