/* The sums behind the derivatives of log det A, whether exact or sampled by random probes. */
#ifndef IK_GP_SOLVER_TRACES_H
#define IK_GP_SOLVER_TRACES_H

#include "gp/solver/system.h"

typedef struct ik_gp_trace_sums {
    ik_gp_system *system;
    ik_gp_determinant *result;
    double *derivatives; /* of the derivative pass's columns, or NULL without traces */
    double of_identity;  /* tr(A^-1 A), as the same probes see it */
} ik_gp_trace_sums;

/* Clears the sums, in the system's scratch. The result must ask for the diagonal. */
ik_status ik_gp_traces_begin(ik_gp_system *system, ik_gp_determinant *result,
                             ik_gp_trace_sums *sums);

/* Adds weight times some rows of a derivative pass. */
void ik_gp_traces_add_rows(ik_gp_trace_sums *sums, const double *by_row, int64_t rows,
                           double weight);

/* Adds a batch of probes z, given u = A^-1 z, w = cov(z)^-1 z, and z.w summed over the batch. */
ik_status ik_gp_traces_add_probes(ik_gp_trace_sums *sums, const double *u, const double *w,
                                  double z_dot_w);

/* Averages over the result's probes, if it has any, and writes its traces. */
void ik_gp_traces_end(ik_gp_trace_sums *sums);

/* Bit c of words[i] is the sign of row i in probe c of this batch. */
ik_status ik_gp_probe_signs(const ik_gp_system *system, int batch, int64_t count, uint32_t *words);

static inline double ik_gp_sign(uint32_t word, int probe) {
    return word >> probe & 1 ? -1.0 : 1.0;
}

/* z[i, c] = the sign of row order[i] in probe c, on the host. `order` is optional. */
void ik_gp_spread_signs(const ik_gp_system *system, const uint32_t *words, const int32_t *order,
                        double *z);

#endif
