/* Exact nearest neighbours, by a k-d tree. Ties go to the lower row, and every device
 * finds the same. With few inputs a query takes O(log rows); with many it nears a plain scan. */
#ifndef IK_GP_SOLVER_VECCHIA_TREE_H
#define IK_GP_SOLVER_VECCHIA_TREE_H

#include "gp/kernel/backend.h"
#include "runtime/pool.h"

IK_BEGIN_C

/* A search goes down three levels at a time, to the eight nodes from 8 i on. */
enum { IK_GP_LEAF = 32, IK_GP_FAN = 8, IK_GP_DEEPEST = 12 };

/* A complete binary tree: node i has the children 2 i and 2 i + 1, and the root is 1. */
typedef struct ik_gp_tree {
    int64_t count, dims, leaves;
    int32_t *rows; /* in the order of the leaves, which keeps near rows together */
    double *boxes;
    double *slots; /* per leaf: IK_GP_LEAF values of each axis, then of the rows; NaN if unused */
} ik_gp_tree;

/* A node's least and greatest value on each axis, then its lowest row. They lie IK_GP_FAN apart,
 * beside those of the other nodes of its fan. */
IK_INLINE double *ik_gp_box(const ik_gp_tree *tree, int64_t node) {
    return tree->boxes + node / IK_GP_FAN * (2 * tree->dims + 1) * IK_GP_FAN + node % IK_GP_FAN;
}

static inline int64_t ik_gp_box_values(const ik_gp_tree *tree) {
    return ik_max(2 * tree->leaves, IK_GP_FAN) * (2 * tree->dims + 1);
}

static inline int64_t ik_gp_slot_values(const ik_gp_tree *tree) {
    return tree->leaves * (tree->dims + 1) * IK_GP_LEAF;
}

/* Over the first `count` rows of x[, dims]. */
ik_status ik_gp_build_tree(ik_pool *pool, const ik_queue *host, const double *x, int64_t count,
                           int64_t dims, ik_gp_tree *tree);

/* Queries are fastest when each lies near the one before. */
typedef struct ik_gp_search_job {
    ik_gp_tree tree;
    const double *x; /* [count, dims], the queries */
    int64_t count;
    /* Optional. The queries are then these rows of x, and each sees only the rows before it. */
    const int32_t *rows;
    int width;
    int32_t *neighbours; /* [count, width]: the nearest first, padded with -1 */
} ik_gp_search_job;

/* A routine. */
ik_status ik_gp_find_nearest(const ik_queue *queue, const void *job, size_t *used);

extern const ik_gp_routine ik_gp_find_nearest_gpu;
typedef ik_status ik_gp_cpu_search(const ik_queue *queue, const ik_gp_search_job *job,
                                   size_t *used);
IK_DECLARE_PER_ISA(ik_gp_cpu_search, ik_gp_find_nearest);

IK_END_C
#endif
