#include "gp/fit/climb/approximate.h"

#include <math.h>

enum { MOST_ROUNDS = 4 };

/* Gains for each row: one after which the neighbours are out of date, and one not worth a step. */
static const double long_climb = 0.01, least_gain = 3e-5;

/* On the benchmark's tasks the exact likelihood could still gain about a third of the change that
 * the last doubling made to the value, or twice what the climb gained after it. All for each row.
 */
static const double settled_gain = 1e-3, settled_change = 0.006, hopeless_change = 0.025;

ik_status ik_gp_climb_vecchia(ik_gp_climber *climber, double coarseness, ik_gp_candidate *candidate,
                              double *gain) {
    const ik_gp_sample *sample = climber->sample;
    double rows = (double)sample->rows, latest = INFINITY;
    *gain = 0;
    for (int round = 0; round < MOST_ROUNDS && latest > long_climb; round++) {
        ik_gp_ordering_clear(sample->blocks->ordering);
        ik_gp_climber_use(climber, sample, climber->scoring);
        IK_TRY(ik_gp_climb(climber, INFINITY, candidate));
        double start = candidate->objective;
        IK_TRY(ik_gp_climb(climber, fmax(coarseness, least_gain * rows), candidate));
        *gain += latest = (candidate->objective - start) / rows;
    }
    return IK_OK;
}

ik_status ik_gp_add_neighbours(ik_gp_climber *climber, ik_gp_sample *sample,
                               ik_gp_candidate *candidate, bool *settled) {
    static const int counts[] = {59, 119}; /* with the row itself, whole blocks of a small factor */
    double rows = (double)sample->rows, change = 0;
    *settled = false;
    for (size_t i = 0; i < sizeof counts / sizeof *counts && !*settled && change < hopeless_change;
         i++) {
        double before = candidate->objective, gain;
        sample->blocks->neighbours = counts[i];
        IK_TRY(ik_gp_climb_vecchia(climber, settled_gain / 10 * rows, candidate, &gain));
        change = fabs(candidate->objective - before) / rows;
        *settled = gain < settled_gain && change < settled_change;
    }
    return IK_OK;
}
