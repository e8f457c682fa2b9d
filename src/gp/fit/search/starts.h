/* Starting points, with length scales from the extent of the data down to the spacing of its rows.
 * From too long a start, a climb explains fine structure as noise. */
#ifndef IK_GP_FIT_SEARCH_STARTS_H
#define IK_GP_FIT_SEARCH_STARTS_H

#include "gp/fit/sample.h"
#include "gp/fit/space.h"

typedef struct ik_gp_starts {
    const ik_gp_space *space;
    int count;
    double depths[IK_GP_MAX_FACTORS]; /* the logarithm of the longest start over the shortest */
} ik_gp_starts;

ik_gp_starts ik_gp_measure_starts(const ik_gp_space *space, const ik_gp_sample *sample);

/* The longest is number 0. Values that were given keep their start. */
void ik_gp_start_at(const ik_gp_starts *starts, int number, double *at);

/* A seeded random start. */
ik_status ik_gp_draw_start(const ik_gp_starts *starts, uint64_t seed, int restart, double *at);

#endif
