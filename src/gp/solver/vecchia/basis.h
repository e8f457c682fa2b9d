/* The low-rank part: V = L^-1 K(pivots, x), where L L^T is the kernel between the pivots.
 *
 * Linear terms, with any constants, are of finite rank and reach every row, which neighbours
 * capture badly. So they get pivots of their own, the origin and the unit vectors, which give them
 * exactly. The other terms take rows as pivots, and L is block diagonal.
 */
#ifndef IK_GP_SOLVER_VECCHIA_BASIS_H
#define IK_GP_SOLVER_VECCHIA_BASIS_H

#include "gp/solver/vecchia/graph.h"

/* The diagonal between the pivots is raised by this share. V^T V then never exceeds K. */
#define IK_GP_PIVOT_JITTER 1e-12

enum { IK_GP_BASIS_PARTS = 2 };

/* Some columns of the basis, and the terms that they stand for. */
typedef struct ik_gp_basis_part {
    ik_gp_kernel kernel;
    const double *pivots;
    int64_t first, count;
} ik_gp_basis_part;

typedef struct ik_gp_pivot_factor {
    ik_gp_basis_part parts[IK_GP_BASIS_PARTS]; /* the linear terms, then the others */
    ik_dense matrix;                           /* L */
} ik_gp_pivot_factor;

ik_status ik_gp_factor_pivots(ik_pool *pool, const ik_gp_system *system,
                              ik_gp_pivot_factor *factor);

/* Row-major basis[count, rank], on the worker's device. */
ik_status ik_gp_find_basis(ik_pool *pool, ik_gp_worker *worker, const ik_gp_pivot_factor *factor,
                           const double *x, int64_t count, double **basis);

/* Sets the graph's pivots. It takes no rows where they would add little to the neighbours. */
ik_status ik_gp_choose_rank(ik_gp_system *system);

#endif
