#include "gp/solver/vecchia/tree.h"

#include "primitives/sort.h"
#include "runtime/threads.h"

#include <math.h>
#include <string.h>

/* Rows that choose the axis of a split, and the nodes at which a thread takes a whole subtree. */
enum { PROBED_ROWS = 48, SUBTREES = 64 };

typedef struct builder {
    ik_gp_tree *tree;
    const double *x;
    ik_keyed_row *entries;
    int64_t first_node;
} builder;

/* Where a node's rows start, or with `end` where they stop. */
static int64_t edge_of(const ik_gp_tree *tree, int64_t node, bool end) {
    int depth = 63 - __builtin_clzll((uint64_t)node);
    return (node + end - ((int64_t)1 << depth)) * tree->count >> depth;
}

static void split_node(const builder *work, int64_t node) {
    const ik_gp_tree *tree = work->tree;
    int64_t first = edge_of(tree, node, false), count = edge_of(tree, node, true) - first;
    ik_split_rows((ik_split_points){work->x, tree->dims, NULL, PROBED_ROWS}, work->entries + first,
                  count, edge_of(tree, 2 * node, true) - first);
}

static void fill_leaf(const builder *work, int64_t node) {
    const ik_gp_tree *tree = work->tree;
    int64_t dims = tree->dims, first = edge_of(tree, node, false);
    int64_t count = edge_of(tree, node, true) - first;
    double *slots = tree->slots + (node - tree->leaves) * (dims + 1) * IK_GP_LEAF;
    double *box = ik_gp_box(tree, node);
    for (int64_t k = 0; k <= dims; k++, slots += IK_GP_LEAF) {
        double least = INFINITY, greatest = -INFINITY;
        for (int64_t i = 0; i < count; i++) {
            int32_t row = tree->rows[first + i] = (int32_t)work->entries[first + i].row;
            slots[i] = k < dims ? work->x[row * dims + k] : row;
            least = slots[i] < least ? slots[i] : least;
            greatest = slots[i] > greatest ? slots[i] : greatest;
        }
        for (int64_t i = count; i < IK_GP_LEAF; i++)
            slots[i] = NAN;
        box[2 * k * IK_GP_FAN] = least;
        if (k < dims)
            box[(2 * k + 1) * IK_GP_FAN] = greatest;
    }
}

static void join_boxes(const ik_gp_tree *tree, int64_t node) {
    const double *a = ik_gp_box(tree, 2 * node), *b = ik_gp_box(tree, 2 * node + 1);
    for (int64_t i = 0, at = 0; i <= 2 * tree->dims; i++, at += IK_GP_FAN)
        ik_gp_box(tree, node)[at] = (a[at] < b[at]) == (i % 2 == 0) ? a[at] : b[at];
}

/* NOLINTNEXTLINE(misc-no-recursion): each level halves the rows. */
static void build_subtree(const builder *work, int64_t node) {
    if (node >= work->tree->leaves) {
        fill_leaf(work, node);
        return;
    }
    split_node(work, node);
    build_subtree(work, 2 * node);
    build_subtree(work, 2 * node + 1);
    join_boxes(work->tree, node);
}

static void run_node(void *context, int64_t task, int thread) {
    (void)thread;
    const builder *work = context;
    bool whole = work->first_node == ik_min(SUBTREES, work->tree->leaves);
    (whole ? build_subtree : split_node)(work, work->first_node + task);
}

static ik_status build(ik_pool *scratch, const ik_queue *host, builder *work) {
    const ik_gp_tree *tree = work->tree;
    int64_t subtrees = ik_min(SUBTREES, tree->leaves);
    IK_TRY(IK_NEW(scratch, work->entries, tree->count));
    for (int64_t i = 0; i < tree->count; i++)
        work->entries[i].row = i;
    for (work->first_node = 1; work->first_node <= subtrees; work->first_node *= 2)
        IK_TRY(ik_parallel_for(host->threads, host->cancel, work->first_node, run_node, work));
    for (int64_t node = subtrees - 1; node > 0; node--)
        join_boxes(tree, node);
    return IK_OK;
}

ik_status ik_gp_build_tree(ik_pool *pool, const ik_queue *host, const double *x, int64_t count,
                           int64_t dims, ik_gp_tree *tree) {
    *tree = (ik_gp_tree){count, dims, .leaves = 1};
    while (tree->leaves * IK_GP_LEAF < count)
        tree->leaves *= 2;
    IK_TRY(IK_NEW(pool, tree->rows, count));
    IK_TRY(IK_NEW(pool, tree->boxes, ik_gp_box_values(tree)));
    memset(tree->boxes, 0,
           (size_t)(2 * dims + 1) * IK_GP_FAN * sizeof(double)); /* not all are nodes */
    IK_TRY(IK_NEW(pool, tree->slots, ik_gp_slot_values(tree)));
    ik_pool scratch = {0};
    return ik_pool_release(&scratch, build(&scratch, host, &(builder){tree, .x = x}));
}

ik_status ik_gp_find_nearest(const ik_queue *queue, const void *job, size_t *used) {
    static ik_gp_cpu_search *const find[] = IK_PER_ISA(ik_gp_find_nearest);
    return queue->gpu ? ik_gp_find_nearest_gpu(queue, job, used)
                      : find[queue->isa](queue, job, used);
}
