/* Where a suggestion may lie, in the model's units. */
#ifndef IK_GP_MODEL_EXPERIMENT_REGION_H
#define IK_GP_MODEL_EXPERIMENT_REGION_H

#include "gp/model/model.h"

#include <isokern/gp_experiment.h>

typedef struct ik_gp_interval {
    double lower, upper;
    double step;   /* or 0 */
    bool category; /* it is `upper` or `lower`, and one input of its column is `upper` */
    bool allowed;  /* of a category */
    double own_lower, own_upper, own_step; /* in the input's own units */
} ik_gp_interval;

typedef struct ik_gp_region {
    const ik_gp_model *model;
    int64_t dims;
    ik_gp_interval *inputs;
    bool has_steps;
    int64_t most_neighbours;
} ik_gp_region;

ik_status ik_gp_region_open(ik_pool *pool, const ik_gp_model *model,
                            const ik_gp_suggestion *request, ik_gp_region *region);

/* Moves a point to the nearest in the region. Of a column's categories the largest wins. */
void ik_gp_snap(const ik_gp_region *region, double *point);

/* Turns uniform draws, one per input, into a uniform point. */
void ik_gp_place_uniformly(const ik_gp_region *region, double *draws);

/* Writes the points that differ by one category or one step, and returns their count. */
int64_t ik_gp_list_neighbours(const ik_gp_region *region, const double *point, double *out);

/* Whether two points are too close to count as two. */
bool ik_gp_same_point(const ik_gp_region *region, const double *a, const double *b);

/* Into the inputs' own units, with bounds, steps and categories exact. */
void ik_gp_unscale_point(const ik_gp_region *region, double *point);

#endif
