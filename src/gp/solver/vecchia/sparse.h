/* Products with a matrix that has a row for each point: scale (own, -weights), on the point itself
 * and its neighbours. Vectors are row-major, `columns` wide. No result depends on the threads. */
#ifndef IK_GP_SOLVER_VECCHIA_SPARSE_H
#define IK_GP_SOLVER_VECCHIA_SPARSE_H

#include "runtime/queue.h"

typedef struct ik_gp_sparse {
    const ik_queue *host;
    int64_t count;
    int width;
    const int32_t *neighbours; /* [count, width], padded with -1 */
    const double *weights;
    const double *own, *scales; /* NULL for ones */
} ik_gp_sparse;

typedef struct ik_gp_sparse_products {
    /* The points have the values `own`, and the rows that are their neighbours `from`. */
    ik_status (*multiply)(const ik_gp_sparse *matrix, const double *own, const double *from,
                          int64_t columns, double *to);
    /* to += the transpose times `from`, where the points are the rows. */
    ik_status (*add_transposed)(const ik_gp_sparse *matrix, const double *from, int64_t columns,
                                double *to);
    /* to[i, j] = own[i] . from[neighbour j of i], whatever the weights. */
    ik_status (*pair_up)(const ik_gp_sparse *matrix, const double *own, const double *from,
                         int64_t columns, double *to);
} ik_gp_sparse_products;

IK_DECLARE_PER_ISA(const ik_gp_sparse_products, ik_gp_sparse_products);

static inline const ik_gp_sparse_products *ik_gp_products_for(const ik_gp_sparse *matrix) {
    static const ik_gp_sparse_products *const all[] = IK_PER_ISA(ik_gp_sparse_products);
    return all[matrix->host->isa];
}

static inline ik_status ik_gp_sparse_multiply(const ik_gp_sparse *matrix, const double *own,
                                              const double *from, int64_t columns, double *to) {
    return ik_gp_products_for(matrix)->multiply(matrix, own, from, columns, to);
}

static inline ik_status ik_gp_sparse_add_transposed(const ik_gp_sparse *matrix, const double *from,
                                                    int64_t columns, double *to) {
    return ik_gp_products_for(matrix)->add_transposed(matrix, from, columns, to);
}

static inline ik_status ik_gp_sparse_pair_up(const ik_gp_sparse *matrix, const double *own,
                                             const double *from, int64_t columns, double *to) {
    return ik_gp_products_for(matrix)->pair_up(matrix, own, from, columns, to);
}

#endif
