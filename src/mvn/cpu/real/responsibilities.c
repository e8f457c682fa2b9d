/* The responsibilities of a mixture's components, with one row in each lane. */
#include "mvn/cpu/real/common.h"
#include "mvn/host.h"

enum { HELD = 64 }; /* components transposed at once */

typedef enum pass { FIND_MOST, ADD_UP, WRITE } pass;

/* With up to HELD components the table is read once; otherwise once for each pass. */
static void normalise_rows(const mvn_responsibilities *job, int64_t row, int64_t rows) {
    const int64_t components = job->components;
    const real *log_weights = job->log_weights;
    real upstream[LANES] = {0};
    for (int lane = 0; lane < ik_min(LANES, rows); lane++)
        upstream[lane] = *item_at(&job->batch, &job->upstream, row + lane, 0);
    vreal held[HELD], most = vsplat(-REAL_MAX), total = vsplat(0);
    for (pass now = FIND_MOST; now <= WRITE; now++)
        for (int64_t first = 0; first < components; first += HELD) {
            ik_view table = {(real *)job->table + row * components + first, rows,
                             ik_min(HELD, components - first), components, 1};
            bool is_fresh = now == FIND_MOST || components > HELD;
            if (is_fresh)
                vload_columns(held, 1, table);
            vreal scale = now == WRITE ? vload(upstream) / total : total;
            for (int k = 0; k < table.columns; k++) {
                if (now == FIND_MOST)
                    most = vmax(held[k] + log_weights[first + k], most);
                else if (now == ADD_UP || is_fresh)
                    held[k] = vexp(held[k] + log_weights[first + k] - most);
                if (now == ADD_UP)
                    total += held[k];
                else if (now == WRITE)
                    held[k] *= scale;
            }
            if (now == WRITE)
                vstore_columns(table, held, 1);
        }
}

static void normalise_range(const void *context, mvn_range range) {
    const mvn_responsibilities *job = context;
    int64_t end = ik_min(range.end * LANES, mvn_outers(&job->batch));
    for (int64_t row = range.first * LANES; row < end; row += LANES)
        normalise_rows(job, row, end - row);
}

ik_status IK_REAL_NAME(mvn_responsibilities)(const ik_queue *queue,
                                             const mvn_responsibilities *job) {
    return mvn_for_ranges(queue, ik_ceil_div(mvn_outers(&job->batch), LANES),
                          30 * job->components + 50, normalise_range, job);
}
