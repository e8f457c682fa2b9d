/* Products with A, for conjugate gradients. Where the kernel is a sum of tuned factors, linear ones
 * and constants, each tuned factor takes a pass of its own, which may be in float32, and the others
 * take linear time. Any other kernel takes one general pass. */
#ifndef IK_GP_SOLVER_CG_PRODUCT_H
#define IK_GP_SOLVER_CG_PRODUCT_H

#include "gp/solver/system.h"

typedef struct ik_gp_product {
    int passes;
    ik_gp_job jobs[IK_GP_MAX_FACTORS];
    float *points, *ones; /* for each pass, the inputs centred and over their length scales */
    double drift;         /* a guess at the relative residual that float32 would leave */
    double *linear_sums;  /* scratch: the inputs times a batch */
    /* On the first device. */
    const double *diagonal;
    float *narrow_in;
    void *out; /* one pass's, in its precision */
} ik_gp_product;

/* In the system's state. */
ik_status ik_gp_product_open(ik_gp_system *system, ik_gp_product *product);

/* out = A v, for at most IK_GP_BATCH columns on the first device. */
ik_status ik_gp_multiply(const ik_gp_system *system, const ik_gp_product *product, bool precise,
                         const double *v, int columns, double *out);

#endif
