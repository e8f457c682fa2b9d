/* Numbers climb by projected gradients with Barzilai and Borwein's steps, in the metric of the
 * length scales. Stepped ones first climb freely. Categories and steps then move one at a time. */
#include "gp/model/experiment/ascend.h"

#include <math.h>
#include <string.h>

enum { MOST_STEPS = 60, MOST_MOVES = 20, MOST_TURNS = 3 };

/* In the logarithm: a step that promises less ends a climb. */
static const double least_gain = 1e-4;

/* The first step, in length scales or ranges. */
static const double first_length = 0.03;

typedef struct ascent {
    ik_gp_improvement *improvement;
    const ik_gp_region *region;
    double *points, *values, *gradients;
    double *trials, *trial_gradients, trial_values[IK_GP_STARTS];
    double *metric; /* per input: a squared length, or 0 if it is held */
    double rates[IK_GP_STARTS];
    double *neighbours, *neighbour_values;
} ascent;

/* Says whether any input can move. */
static bool set_metric(const ascent *a, bool steps_move) {
    bool any = false;
    for (int64_t k = 0; k < a->region->dims; k++) {
        const ik_gp_interval *input = &a->region->inputs[k];
        double length =
            fmin(a->region->model->hyper.lengthscale[k], 4 * (input->upper - input->lower));
        a->metric[k] = input->category || (input->step > 0 && !steps_move) ? 0 : length * length;
        any |= a->metric[k] > 0;
    }
    return any;
}

/* Writes the start's next trial, and returns the gain that its gradient promises. */
static double propose(const ascent *a, int start, double *trial) {
    int64_t dims = a->region->dims;
    const double *point = a->points + start * dims, *gradient = a->gradients + start * dims;
    double promised = 0;
    for (int64_t k = 0; k < dims; k++) {
        const ik_gp_interval *input = &a->region->inputs[k];
        double moved = point[k] + a->rates[start] * a->metric[k] * gradient[k];
        trial[k] = a->metric[k] > 0 ? fmin(fmax(moved, input->lower), input->upper) : point[k];
        promised += gradient[k] * (trial[k] - point[k]);
    }
    return promised;
}

static void judge_trial(ascent *a, int start, int slot) {
    int64_t dims = a->region->dims;
    double *point = a->points + start * dims, *gradient = a->gradients + start * dims;
    const double *trial = a->trials + slot * dims, *next = a->trial_gradients + slot * dims;
    double length = 0, bend = 0;
    for (int64_t k = 0; k < dims; k++) {
        double step = trial[k] - point[k];
        length += a->metric[k] > 0 ? step * step / a->metric[k] : 0;
        bend += step * (gradient[k] - next[k]);
    }
    double rate = bend > 0 ? length / bend : INFINITY;
    if (!(a->trial_values[slot] > a->values[start])) {
        a->rates[start] = fmax(fmin(rate, a->rates[start] / 2), a->rates[start] / 16);
        return;
    }
    a->rates[start] = fmin(rate, 16 * a->rates[start]);
    a->values[start] = a->trial_values[slot];
    memcpy(point, trial, (size_t)dims * sizeof *point);
    memcpy(gradient, next, (size_t)dims * sizeof *next);
}

static ik_status climb_numbers(ascent *a, bool steps_move) {
    int64_t dims = a->region->dims;
    if (!set_metric(a, steps_move))
        return IK_OK;
    IK_TRY(ik_gp_log_improvement(a->improvement, a->points, IK_GP_STARTS, a->values, a->gradients));
    for (int start = 0; start < IK_GP_STARTS; start++) {
        double square = 1e-12;
        for (int64_t k = 0; k < dims; k++)
            square += a->metric[k] * pow(a->gradients[start * dims + k], 2);
        a->rates[start] = first_length / sqrt(square);
    }
    for (int step = 0; step < MOST_STEPS; step++) {
        int starts[IK_GP_STARTS], count = 0;
        for (int start = 0; start < IK_GP_STARTS; start++) {
            starts[count] = start;
            count += propose(a, start, a->trials + count * dims) > least_gain;
        }
        if (!count)
            break;
        IK_TRY(ik_gp_log_improvement(a->improvement, a->trials, count, a->trial_values,
                                     a->trial_gradients));
        for (int slot = 0; slot < count; slot++)
            judge_trial(a, starts[slot], slot);
    }
    return IK_OK;
}

static ik_status move_to_neighbours(const ascent *a, int start, bool *moved) {
    int64_t dims = a->region->dims;
    double *point = a->points + start * dims;
    for (int move = 0; move < MOST_MOVES; move++) {
        int64_t count = ik_gp_list_neighbours(a->region, point, a->neighbours), best = 0;
        IK_TRY(
            ik_gp_log_improvement(a->improvement, a->neighbours, count, a->neighbour_values, NULL));
        for (int64_t i = 1; i < count; i++)
            best = a->neighbour_values[i] > a->neighbour_values[best] ? i : best;
        if (!(a->neighbour_values[best] > a->values[start] + least_gain))
            break;
        a->values[start] = a->neighbour_values[best];
        memcpy(point, a->neighbours + best * dims, (size_t)dims * sizeof *point);
        *moved = true;
    }
    return IK_OK;
}

static ik_status ascend(ik_pool *pool, ascent *a) {
    const ik_gp_region *region = a->region;
    double **batches[] = {&a->gradients, &a->trials, &a->trial_gradients, &a->metric};
    for (size_t i = 0; i < sizeof batches / sizeof *batches; i++)
        IK_TRY(IK_NEW(pool, *batches[i], IK_GP_STARTS * region->dims));
    IK_TRY(IK_NEW(pool, a->neighbours, region->most_neighbours * region->dims));
    IK_TRY(IK_NEW(pool, a->neighbour_values, region->most_neighbours));
    IK_TRY(climb_numbers(a, true));
    if (!region->most_neighbours)
        return IK_OK;
    for (int start = 0; start < IK_GP_STARTS; start++)
        ik_gp_snap(region, a->points + start * region->dims);
    IK_TRY(ik_gp_log_improvement(a->improvement, a->points, IK_GP_STARTS, a->values, NULL));
    for (int turn = 0; turn < MOST_TURNS; turn++) {
        bool moved = turn == 0 && region->has_steps;
        for (int start = 0; start < IK_GP_STARTS; start++)
            IK_TRY(move_to_neighbours(a, start, &moved));
        if (!moved)
            break;
        IK_TRY(climb_numbers(a, false));
    }
    return IK_OK;
}

ik_status ik_gp_ascend(ik_gp_improvement *improvement, double *points, double *values) {
    ascent a = {improvement, improvement->region, points, .values = values};
    ik_pool pool = {0};
    return ik_pool_release(&pool, ascend(&pool, &a));
}
