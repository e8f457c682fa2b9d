/* Rows to judge hyperparameters on, at less cost than all of them. */
#ifndef IK_GP_FIT_SAMPLE_H
#define IK_GP_FIT_SAMPLE_H

#include "gp/fit/problem.h"

/* Many starts are tried on a sample whose blocks have at most IK_GP_SEARCH_ROWS. */
enum { IK_GP_SEARCH_ROWS = 384, IK_GP_MOST_CELLS = 64 };

/* Blocks of rows that count as independent, so that their likelihoods add up. */
typedef struct ik_gp_sample {
    ik_gp_problem blocks[IK_GP_MOST_CELLS + 1];
    int count;
    int64_t rows;
} ik_gp_sample;

/* The leading rows, which are a random subset. It cannot show a scale below its own spacing. */
ik_gp_sample ik_gp_random_sample(const ik_gp_problem *problem, int64_t rows);

/* Appends up to `cells` cells of a k-d tree, spread over the data, which keep all rows' spacing.
 * Each has over half of `cell_rows`, and is compact in units of `lengthscale`. */
ik_status ik_gp_add_cells(ik_pool *pool, const ik_gp_problem *problem, const double *lengthscale,
                          int cells, int64_t cell_rows, ik_gp_sample *sample);

/* A problem with copies of these rows. */
ik_status ik_gp_pick_rows(ik_pool *pool, const ik_gp_problem *problem, const int64_t *rows,
                          int64_t count, ik_gp_problem *picked);

/* Sorts the values. */
double ik_gp_median(double *values, int64_t count);

#endif
