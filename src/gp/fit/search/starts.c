#include "gp/fit/search/starts.h"

#include <isokern/random.h>

#include <math.h>
#include <stdlib.h>

enum { PROBES = 32 };

static const uint64_t first_restart_stream = 0x6771000000000000;

/* A climb reaches a maximum from about this factor away. */
static const double widest_step = 6;

/* To the nearest row that differs, squared, in deviations of the factor's inputs. */
static double nearest_square(const ik_gp_space *space, int f, const ik_gp_data *data, int64_t row) {
    const ik_gp_factor *factor = &space->hyper->expression->factors[f];
    const ik_gp_axis *axes = ik_gp_axes(space->hyper->expression, f);
    double squares[IK_GP_SEARCH_ROWS] = {0}, nearest = INFINITY;
    for (int k = 0; k < factor->axes; k++) {
        const double *x = data->x + axes[k].column;
        double scale = exp(-space->ranges[factor->first_parameter + k].unit);
        for (int64_t i = 0; i < data->rows; i++) {
            double difference = (x[i * data->dims] - x[row * data->dims]) * scale;
            squares[i] += difference * difference;
        }
    }
    for (int64_t i = 0; i < data->rows; i++)
        nearest = squares[i] > 0 ? fmin(nearest, squares[i]) : nearest;
    return nearest;
}

static double factor_depth(const ik_gp_space *space, int f, const ik_gp_sample *sample) {
    double squares[PROBES], axes = space->hyper->expression->factors[f].axes;
    for (int probe = 0; probe < PROBES; probe++) {
        const ik_gp_data *data = &sample->blocks[probe % sample->count].data;
        squares[probe] = nearest_square(space, f, data, probe * data->rows / PROBES);
    }
    double shortest = 4 * sqrt(ik_gp_median(squares, PROBES));
    return fmin(fmax(log(sqrt(axes) / shortest), log(2)), -log(IK_GP_LEAST_LENGTHSCALE));
}

ik_gp_starts ik_gp_measure_starts(const ik_gp_space *space, const ik_gp_sample *sample) {
    ik_gp_starts starts = {space, 1, {0}};
    const ik_gp_expression *expression = space->hyper->expression;
    for (int64_t i = 0; i < space->hyper->count; i++) {
        int f = space->hyper->parameters[i].owner;
        if (space->hyper->parameters[i].role != IK_GP_LENGTHSCALE ||
            ik_gp_modulators(expression) >> f & 1 || starts.depths[f] > 0)
            continue;
        starts.depths[f] = factor_depth(space, f, sample);
    }
    for (int64_t i = 0; i < space->hyper->count; i++)
        if (ik_gp_is_sought_length(space, i)) {
            double depth = starts.depths[space->hyper->parameters[i].owner];
            starts.count = (int)fmax(starts.count, 1 + ceil(depth / log(widest_step)));
        }
    return starts;
}

/* The terms of a sum take turns at the scales: 0 for the first and longest, to 1 for the last. */
static double fineness(const ik_gp_expression *expression, uint32_t members, double alone) {
    uint32_t slow = ik_gp_modulators(expression);
    int count = 0, place = 0;
    for (int t = 0; t < expression->term_count; t++) {
        place = expression->terms[t] & members ? count : place;
        count += (expression->terms[t] & ~slow) != 0;
    }
    return count > 1 ? (double)place / (count - 1) : alone;
}

/* A factor that multiplies a periodic or a linear one varies it slowly. */
static double length_at(const ik_gp_starts *starts, int64_t index, double share) {
    int f = starts->space->hyper->parameters[index].owner;
    bool slow = ik_gp_modulators(starts->space->hyper->expression) >> f & 1;
    return starts->space->ranges[index].centre + (slow ? 1 : -share * starts->depths[f]);
}

void ik_gp_start_at(const ik_gp_starts *starts, int number, double *at) {
    const ik_gp_space *space = starts->space;
    const ik_gp_expression *expression = space->hyper->expression;
    double share = number ? (double)number / (starts->count - 1) : 0;
    for (int64_t i = 0; i < space->hyper->count; i++) {
        const ik_gp_parameter *parameter = &space->hyper->parameters[i];
        at[i] = space->ranges[i].start;
        if (space->ranges[i].given)
            continue;
        if (ik_gp_is_sought_length(space, i)) {
            double among = fineness(expression, 1U << parameter->owner, -1);
            at[i] = length_at(starts, i, among < 0 ? share : among * (1 + 3 * share) / 4);
        }
        if (parameter->role == IK_GP_OUTPUTSCALE && expression->term_count > 1) {
            uint32_t members = expression->terms[parameter->owner];
            bool slow = members & ik_gp_modulators(expression);
            at[i] += log(0.01) * (slow ? 0.5 : fineness(expression, members, 0));
        }
        /* Little noise holds a short start at the fine structure, if there is any. */
        if (parameter->role == IK_GP_NOISE)
            at[i] += log(0.01) * fmax(share, expression->term_count > 1 ? 0.5 : 0);
    }
}

ik_status ik_gp_draw_start(const ik_gp_starts *starts, uint64_t seed, int restart, double *at) {
    const ik_gp_space *space = starts->space;
    double shares[IK_GP_MAX_FACTORS];
    ik_random_key key = {.seed = seed, .stream = first_restart_stream + (uint64_t)restart};
    ik_tensor per_factor = ik_vector(shares, IK_HOST, IK_FLOAT64, IK_GP_MAX_FACTORS);
    ik_tensor per_value = ik_vector(at, IK_HOST, IK_FLOAT64, space->hyper->count);
    IK_TRY(ik_random_uniform(NULL, &key, 0, &per_factor));
    IK_TRY(ik_random_uniform(NULL, &key, IK_GP_MAX_FACTORS, &per_value));
    for (int64_t i = 0; i < space->hyper->count; i++) {
        const ik_gp_parameter *parameter = &space->hyper->parameters[i];
        const ik_gp_range *range = &space->ranges[i];
        double draw = at[i], jitter = 2 * draw - 1;
        if (parameter->role == IK_GP_PERIOD || (range->given && !space->restarts_asked))
            at[i] = range->start;
        else if (parameter->role == IK_GP_LENGTHSCALE && parameter->in_column_units)
            at[i] = length_at(starts, i, 1.2 * shares[parameter->owner] - 0.2) + jitter;
        else
            at[i] =
                range->unit + (parameter->role >= IK_GP_OUTPUTSCALE ? draw * log(1e-3) : jitter);
    }
    return IK_OK;
}
