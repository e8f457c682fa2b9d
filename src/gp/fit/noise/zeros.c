#include "gp/fit/noise/zeros.h"

#include "gp/fit/noise/laplace.h"
#include "gp/fit/noise/left_out.h"

#include <math.h>

enum { MOST_ROUNDS = 30 };

/* In the log rate. */
static const double sound_variance = 1, settled_shift = 0.25, longest_step = 3;

/* Newton's step for each row alone, since a higher rate narrows its variance. Returns whether any
 * was worth taking. */
static bool move_shifts(const ik_gp_data *data, const double *noise, const double *others,
                        double *steps) {
    bool moves = false;
    for (int64_t i = 0; i < data->rows; i++) {
        double variance = 1 / (1 / others[i] + 1 / noise[i]);
        double lacking = fmax(variance - sound_variance, 0) / 2 - data->shift[i];
        moves |= fabs(lacking) > settled_shift;
        steps[i] = fmin(lacking / (1 + variance * variance / noise[i] / 2), longest_step);
    }
    for (int64_t i = 0; moves && i < data->rows; i++)
        data->shift[i] += steps[i];
    return moves;
}

ik_status ik_gp_narrow_zeros(ik_pool *pool, ik_gp_problem *problem, const ik_gp_hyper *hyper,
                             ik_gp_evaluation *found) {
    ik_gp_data *data = &problem->data;
    ik_gp_problem regression = *problem;
    ik_gp_left_out left_out;
    double value = found->value;
    regression.data.mode = NULL;
    IK_TRY(IK_NEW(pool, regression.data.known_noise, data->rows));
    IK_TRY(IK_NEW(pool, data->shift, data->rows));
    IK_TRY(ik_gp_left_out_open(pool, data->rows, &left_out));
    for (int64_t i = 0; i < data->rows; i++)
        data->shift[i] = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        for (int64_t i = 0; i < data->rows; i++)
            ik_gp_linearize(data, i, &data->y[i], &regression.data.known_noise[i]);
        IK_TRY(ik_gp_draft_left_out(&regression, hyper, left_out));
        for (int64_t i = 0; i < data->rows; i++)
            left_out.variance[i] += hyper->noise;
        if (!move_shifts(data, regression.data.known_noise, left_out.variance, left_out.error))
            break;
        IK_TRY(ik_gp_evaluate(problem, hyper, false, found));
    }
    found->value = value;
    return IK_OK;
}
