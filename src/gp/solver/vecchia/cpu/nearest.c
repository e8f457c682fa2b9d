/* Queries of a k-d tree. Rows within a radius are collected, and ranked by counting, which has no
 * branches to mispredict. The radius starts near the previous query's, and is dropped if it proves
 * too small. Distances take no FMAs, so they are the same on every instruction set. */
#define IK_REAL_BITS 64
#include "gp/solver/vecchia/tree.h"
#include "primitives/real.h"
#include "runtime/threads.h"

enum { QUERIES_PER_TASK = 256, LEAF_VECTORS = IK_GP_LEAF / LANES };

/* Rows are doubles here, so that they compare in the same lanes as their distances. */
typedef struct candidates {
    double *distances, *rows;
    int count;
} candidates;

typedef struct query {
    const ik_gp_tree *tree;
    const double *x;
    double visible;        /* rows below this count */
    double radius, newest; /* a candidate is nearer, or as near and below this row */
    int width;
    candidates found, ranked;
} query;

static int capacity_for(int width) {
    return (int)ik_round_up(2 * width + IK_GP_LEAF + LANES, 8);
}

/* Sorts the candidates and keeps the nearest. */
static void keep_nearest(query *q) {
    candidates all = q->found;
    vstore(all.distances + all.count, vsplat(INFINITY));
    vstore(all.rows + all.count, vsplat(INFINITY));
    for (int first = 0; first < all.count; first += LANES) {
        vreal distance = vload(all.distances + first), row = vload(all.rows + first);
        vmask rank = {0}, ties = {0};
        for (int j = 0; j < all.count; j++) {
            rank -= all.distances[j] < distance;
            ties -= all.distances[j] == distance;
        }
        if (vless_bits(vsplat(1), __builtin_convertvector(ties, vreal)))
            for (int j = 0; j < all.count; j++)
                rank -= (all.distances[j] == distance) & (all.rows[j] < row);
        for (int place = 0; place < LANES; place++) {
            q->ranked.distances[rank[place]] = distance[place];
            q->ranked.rows[rank[place]] = row[place];
        }
    }
    q->found = q->ranked;
    q->ranked = all;
    q->found.count = (int)ik_min(all.count, q->width);
    if (all.count >= q->width) {
        q->radius = q->found.distances[q->width - 1];
        q->newest = q->found.rows[q->width - 1];
    }
}

static void scan_leaf(query *q, int64_t node) {
    int64_t dims = q->tree->dims;
    const double *slots = q->tree->slots + (node - q->tree->leaves) * (dims + 1) * IK_GP_LEAF;
    vreal sums[LEAF_VECTORS] = {0};
    for (int64_t k = 0; k < dims; k++, slots += IK_GP_LEAF) {
        IK_UNROLL
        for (int v = 0; v < LEAF_VECTORS; v++) {
            vreal difference = vload(slots + v * LANES) - q->x[k];
            sums[v] += difference * difference;
        }
    }
    double distances[IK_GP_LEAF];
    unsigned near = 0;
    IK_UNROLL
    for (int v = 0; v < LEAF_VECTORS; v++) {
        vstore(distances + v * LANES, sums[v]);
        near |= (vless_bits(vload(slots + v * LANES), vsplat(q->visible)) &
                 ~vless_bits(vsplat(q->radius), sums[v]))
                << v * LANES;
    }
    for (; near; near &= near - 1) {
        int slot = __builtin_ctz(near);
        q->found.distances[q->found.count] = distances[slot];
        q->found.rows[q->found.count++] = slots[slot];
    }
    if (q->found.count >= 2 * q->width)
        keep_nearest(q);
}

typedef struct visit {
    int64_t node;
    double distance; /* at most that of any row in it */
} visit;

/* Pushes those of part of a node's fan that reach into the radius: the nearest on top, then the
 * lowest. */
IK_INLINE visit *push_fan(const query *q, int64_t node, int begin, int end, visit *top) {
    const double *box = ik_gp_box(q->tree, IK_GP_FAN * node);
    vreal sums[IK_GP_FAN / LANES] = {0};
    for (int64_t k = 0; k < q->tree->dims; k++, box += 2 * IK_GP_FAN) {
        IK_UNROLL
        for (int v = 0; v < IK_GP_FAN / LANES; v++) {
            vreal nearest = vmax(vload(box + v * LANES), vsplat(q->x[k]));
            vreal difference = vmin(vload(box + IK_GP_FAN + v * LANES), nearest) - q->x[k];
            sums[v] += difference * difference;
        }
    }
    double distances[IK_GP_FAN];
    memcpy(distances, sums, sizeof distances);
    int first = begin;
    for (int i = begin + 1; i < end; i++)
        first = distances[i] < distances[first] ? i : first;
    for (int i = end - 1; i >= begin - 1; i--) {
        int child = i < begin ? first : i;
        *top = (visit){IK_GP_FAN * node + child, distances[child]};
        top += (distances[child] <= q->radius) & (i != first);
    }
    return top;
}

static void search_within(query *q, double radius) {
    visit stack[IK_GP_DEEPEST * IK_GP_FAN], *top = stack;
    q->radius = radius;
    q->newest = q->visible;
    q->found.count = 0;
    int64_t roots = (int64_t)1 << __builtin_ctzll((uint64_t)q->tree->leaves) % 3;
    top =
        push_fan(q, 0, (int)roots, 2 * (int)roots, top); /* the fan of 0 is the top three levels */
    while (top > stack) {
        visit next = *--top;
        /* Among many repeats of a point, only the lowest rows are looked at. */
        if (next.distance >= q->radius &&
            (next.distance > q->radius ||
             ik_gp_box(q->tree, next.node)[2 * q->tree->dims * IK_GP_FAN] >= q->newest))
            continue;
        if (next.node >= q->tree->leaves)
            scan_leaf(q, next.node);
        else
            top = push_fan(q, next.node, 0, IK_GP_FAN, top);
    }
}

typedef struct pass {
    const ik_gp_search_job *job;
    double *memory;
} pass;

static void run_queries(void *context, int64_t task, int thread) {
    const pass *work = context;
    const ik_gp_search_job *job = work->job;
    const ik_gp_tree *tree = &job->tree;
    int capacity = capacity_for(job->width);
    double *memory = work->memory + (int64_t)thread * 4 * capacity;
    query q = {tree, .width = job->width, .found = {memory, memory + capacity, 0},
               .ranked = {memory + 2 * capacity, memory + 3 * capacity, 0}};
    /* Squared radii, times the rows that were visible, change little from query to query. */
    double margin = 1 + 1.0 / (double)ik_min(tree->dims, 3), power = 2 / (double)tree->dims;
    double usual = INFINITY;
    for (int64_t i = task * QUERIES_PER_TASK; i < ik_min((task + 1) * QUERIES_PER_TASK, job->count);
         i++) {
        int64_t row = job->rows ? job->rows[i] : i;
        q.x = job->x + row * tree->dims;
        q.visible = (double)(job->rows ? row : tree->count);
        double sparseness = power * ((double)tree->count / (q.visible + 1) - 1) + 1;
        search_within(&q, margin * usual * sparseness);
        if (q.found.count < job->width)
            search_within(&q, INFINITY);
        keep_nearest(&q);
        usual = q.radius / sparseness;
        for (int j = 0; j < job->width; j++)
            job->neighbours[i * job->width + j] = j < q.found.count ? (int32_t)q.found.rows[j] : -1;
    }
}

ik_status IK_ISA_NAME(ik_gp_find_nearest)(const ik_queue *queue, const ik_gp_search_job *job,
                                          size_t *used) {
    ik_arena arena = ik_arena_at(queue->workspace);
    pass work = {job,
                 IK_TAKE(&arena, double, (int64_t)queue->threads * 4 * capacity_for(job->width))};
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    return ik_parallel_for(queue->threads, queue->cancel, ik_ceil_div(job->count, QUERIES_PER_TASK),
                           run_queries, &work);
}
