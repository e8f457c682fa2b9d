#include "runtime/group.h"

#include "runtime/integer.h"
#include "runtime/pool.h"

#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 400, SUMMED_AT_ONCE = 1 << 16 };

/* A rank's status is the size of the coming exchange, this, or minus a status. */
static const int64_t finished = INT64_MAX;

ik_status ik_group_open(const ik_ranks *ranks, ik_group *storage, ik_group **group) {
    *group = NULL;
    if (!ranks)
        return IK_OK;
    *storage = (ik_group){0};
    IK_TRY(ik_read_sized("ranks", ranks, &storage->ranks, sizeof storage->ranks));
    ranks = &storage->ranks;
    if (ranks->count > IK_MAX_RANKS || ranks->rank < 0 || ranks->rank >= ranks->count ||
        !ranks->all_gather)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "this is rank %d of %d: ranks need an all_gather, and the limit is %d",
                       ranks->rank, ranks->count, IK_MAX_RANKS);
    *group = storage;
    return IK_OK;
}

static ik_status exchange(ik_group *group, void *buffer, const int64_t *offsets) {
    if (group->ranks.all_gather(group->ranks.user, buffer, offsets) == 0)
        return IK_OK;
    group->broken = true;
    return IK_FAIL(IK_ERR_SYSTEM, "rank %d lost contact with the other ranks: one may have died",
                   group->ranks.rank);
}

static void lay_out_evenly(const ik_group *group, size_t bytes, int64_t *offsets) {
    for (int rank = 0; rank <= group->ranks.count; rank++)
        offsets[rank] = rank * (int64_t)bytes;
}

static void lay_out_from(const ik_group *group, int sender, size_t bytes, int64_t *offsets) {
    for (int rank = 0; rank <= group->ranks.count; rank++)
        offsets[rank] = rank > sender ? (int64_t)bytes : 0;
}

/* A rank that failed itself keeps its own status and message. */
static ik_status learn_failure(ik_group *group, const int64_t *answers, int failed) {
    char message[MESSAGE_BYTES];
    int64_t offsets[IK_MAX_RANKS + 1], own = answers[group->ranks.rank];
    snprintf(message, sizeof message, "%s", ik_last_error());
    lay_out_from(group, failed, sizeof message, offsets);
    group->broken = true;
    IK_TRY(exchange(group, message, offsets));
    if (own < 0)
        return (ik_status)-own;
    return IK_FAIL(answers[failed] == -IK_ERR_INTERRUPTED ? IK_ERR_INTERRUPTED : IK_ERR_SYSTEM,
                   "rank %d stopped: %s", failed, message);
}

static ik_status exchange_statuses(ik_group *group, int64_t answer) {
    int64_t answers[IK_MAX_RANKS], offsets[IK_MAX_RANKS + 1];
    answers[group->ranks.rank] = answer;
    lay_out_evenly(group, sizeof answer, offsets);
    IK_TRY(exchange(group, answers, offsets));
    bool in_step = true;
    for (int rank = 0; rank < group->ranks.count; rank++) {
        if (answers[rank] < 0)
            return learn_failure(group, answers, rank);
        in_step &= answers[rank] == answer;
    }
    group->broken = !in_step;
    return in_step
               ? IK_OK
               : IK_FAIL(IK_ERR_SYSTEM, "the ranks fell out of step: each needs the same "
                                        "version of isokern, the same data and the same options");
}

ik_status ik_group_finish(ik_group *group, ik_status status) {
    if (!group || group->broken)
        return status;
    return exchange_statuses(group, status == IK_OK ? finished : -(int64_t)status);
}

ik_status ik_group_gather(ik_group *group, void *buffer) {
    if (!group)
        return IK_OK;
    int64_t bytes = group->offsets[group->ranks.count];
    IK_TRY(exchange_statuses(group, bytes));
    return bytes ? exchange(group, buffer, group->offsets) : IK_OK;
}

ik_status ik_group_gather_evenly(ik_group *group, void *buffer, size_t bytes) {
    if (group)
        lay_out_evenly(group, bytes, group->offsets);
    return ik_group_gather(group, buffer);
}

ik_status ik_group_broadcast(ik_group *group, void *data, size_t bytes) {
    if (group)
        lay_out_from(group, 0, bytes, group->offsets);
    return ik_group_gather(group, data);
}

static ik_status sum_pieces(ik_pool *pool, ik_group *group, double *values, int64_t count) {
    double *parts;
    IK_TRY(IK_NEW(pool, parts, group->ranks.count * ik_min(count, SUMMED_AT_ONCE)));
    for (; count > 0; count -= SUMMED_AT_ONCE, values += SUMMED_AT_ONCE) {
        int64_t length = ik_min(count, SUMMED_AT_ONCE);
        size_t bytes = (size_t)length * sizeof *values;
        memcpy(parts + group->ranks.rank * length, values, bytes);
        IK_TRY(ik_group_gather_evenly(group, parts, bytes));
        memcpy(values, parts, bytes);
        for (int rank = 1; rank < group->ranks.count; rank++)
            for (int64_t i = 0; i < length; i++)
                values[i] += parts[rank * length + i];
    }
    return IK_OK;
}

ik_status ik_group_sum(ik_group *group, double *values, int64_t count) {
    ik_pool pool = {0};
    return group ? ik_pool_release(&pool, sum_pieces(&pool, group, values, count)) : IK_OK;
}

ik_status ik_group_check_same(ik_group *group, uint64_t fingerprint) {
    uint64_t all[IK_MAX_RANKS] = {0};
    all[ik_group_rank(group)] = fingerprint;
    IK_TRY(ik_group_gather_evenly(group, all, sizeof fingerprint));
    for (int rank = 1; rank < ik_group_count(group); rank++)
        if (all[rank] != all[0])
            return IK_FAIL(IK_ERR_VALUE,
                           "rank %d has other data or options than rank 0: give every rank all of "
                           "the rows, and the same settings",
                           rank);
    return IK_OK;
}
