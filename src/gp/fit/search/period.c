#include "gp/fit/search/period.h"

#include "gp/fit/sample.h"

#include <math.h>

enum {
    SAMPLE_ROWS = 2000,
    TREND_DEGREE = 3,
    OVERSAMPLING = 8,
    FEWEST_CYCLES = 2,
    MOST_CYCLES = 10000,
    OVERTONES = 7,
    BACKGROUND_CYCLES = 12 /* on each side of a peak */
};

/* Noise reaches this many times the median amplitude once in a million. */
static const double clear_contrast = 4.5;

static double dot(const double *a, const double *b, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

static void project_out(const double *direction, double *values, int64_t n) {
    double square = dot(direction, direction, n);
    double share = square > 1e-20 ? dot(direction, values, n) / square : 0;
    for (int64_t i = 0; i < n; i++)
        values[i] -= share * direction[i];
}

static ik_status remove_trend(ik_pool *pool, const double *place, int64_t n, double *y) {
    double *powers;
    IK_TRY(IK_NEW(pool, powers, (TREND_DEGREE + 1) * n));
    for (int degree = 0; degree <= TREND_DEGREE; degree++) {
        double *power = powers + degree * n;
        for (int64_t i = 0; i < n; i++)
            power[i] = pow(place[i], degree);
        for (int lower = 0; lower < degree; lower++)
            project_out(powers + lower * n, power, n);
        project_out(power, y, n);
    }
    return IK_OK;
}

/* Frequencies are in cycles over the rows' extent, times OVERSAMPLING. */
typedef struct periodogram {
    double *amplitudes, extent;
    int64_t count;
} periodogram;

static ik_status transform(ik_pool *pool, const double *place, const double *y, int64_t n,
                           periodogram *found) {
    struct {
        double real, imaginary;
    } * waves, *turns;
    IK_TRY(IK_NEW(pool, waves, n));
    IK_TRY(IK_NEW(pool, turns, n));
    IK_TRY(IK_NEW(pool, found->amplitudes, found->count));
    for (int64_t i = 0; i < n; i++) {
        sincos(2 * M_PI * place[i] / OVERSAMPLING, &turns[i].imaginary, &turns[i].real);
        waves[i].real = y[i];
        waves[i].imaginary = 0;
    }
    for (int64_t step = 0; step < found->count; step++) {
        double real = 0, imaginary = 0;
        for (int64_t i = 0; i < n; i++) {
            double a = waves[i].real, b = waves[i].imaginary;
            real += a;
            imaginary += b;
            waves[i].real = a * turns[i].real - b * turns[i].imaginary;
            waves[i].imaginary = a * turns[i].imaginary + b * turns[i].real;
        }
        found->amplitudes[step] = hypot(real, imaginary);
    }
    return IK_OK;
}

/* Up to half as many cycles as all the data have rows, past which even spacing would alias. The
 * sample is a random part of them, so it is uneven and sees that far. */
static ik_status measure(ik_pool *pool, const ik_gp_data *data, int64_t column,
                         periodogram *found) {
    int64_t n = ik_min(data->rows, SAMPLE_ROWS);
    double *place, *y, low = INFINITY, high = -INFINITY;
    IK_TRY(IK_NEW(pool, place, n));
    IK_TRY(IK_NEW(pool, y, n));
    for (int64_t i = 0; i < n; i++) {
        place[i] = data->x[i * data->dims + column];
        y[i] = data->y[i];
        low = fmin(low, place[i]);
        high = fmax(high, place[i]);
    }
    *found = (periodogram){.extent = high - low};
    if (high == low)
        return IK_OK;
    for (int64_t i = 0; i < n; i++)
        place[i] = (place[i] - low) / (high - low) - 0.5;
    found->count = ik_min(data->rows / 2, MOST_CYCLES) * OVERSAMPLING;
    IK_TRY(remove_trend(pool, place, n, y));
    return transform(pool, place, y, n, found);
}

static double background(const periodogram *found, int64_t step) {
    double around[2 * BACKGROUND_CYCLES + 1];
    int count = 0;
    for (int64_t cycles = -BACKGROUND_CYCLES; cycles <= BACKGROUND_CYCLES; cycles++) {
        int64_t other = step + cycles * OVERSAMPLING;
        if (other >= 0 && other < found->count)
            around[count++] = found->amplitudes[other];
    }
    return ik_gp_median(around, count);
}

/* Whether another period on this column, which was given or comes earlier, has this overtone. */
static bool is_taken(const ik_gp_space *space, int64_t index, const periodogram *found,
                     int64_t step) {
    const ik_gp_parameter *parameters = space->hyper->parameters;
    for (int64_t i = 0; i < space->hyper->count; i++) {
        const ik_gp_range *range = &space->ranges[i];
        if (parameters[i].role != IK_GP_PERIOD ||
            parameters[i].column != parameters[index].column || (i >= index && !range->given))
            continue;
        double period = range->held ? space->hyper->values[i] : exp(range->start);
        double cycles = (double)step / OVERSAMPLING, own = found->extent / period;
        if (cycles > own / 2 && cycles < (OVERTONES + 0.5) * own &&
            fabs(remainder(cycles, own)) < fmin(1.5, own / 4))
            return true;
    }
    return false;
}

/* The period of the lowest clear peak of which this one is an overtone, or its own. On evenly
 * spaced rows the likelihood may not tell them apart: at whole days, a week and 3.5 days are alike.
 */
static double fundamental(const periodogram *found, int64_t step) {
    int multiple = OVERTONES;
    for (; multiple > 1; multiple--) {
        int64_t lower = (step + multiple / 2) / multiple;
        if (lower >= FEWEST_CYCLES * OVERSAMPLING &&
            found->amplitudes[lower] > clear_contrast * background(found, lower))
            break;
    }
    return log(found->extent * OVERSAMPLING * multiple / (double)step);
}

static ik_status find_peaks(ik_pool *pool, const ik_gp_space *space, const ik_gp_data *data,
                            int64_t index, ik_gp_peaks *peaks) {
    const ik_gp_range *range = &space->ranges[index];
    periodogram found;
    IK_TRY(measure(pool, data, space->hyper->parameters[index].column, &found));
    double highest = 0, clearest = 0;
    peaks->strongest = peaks->clearest =
        found.extent > 0 ? log(found.extent / FEWEST_CYCLES) : range->unit;
    for (int64_t step = (int64_t)FEWEST_CYCLES * OVERSAMPLING; step < found.count - 1; step++) {
        double amplitude = found.amplitudes[step];
        double period = log(found.extent * OVERSAMPLING / (double)step);
        if (amplitude < fmax(found.amplitudes[step - 1], found.amplitudes[step + 1]) ||
            period < range->lower || period > range->upper || is_taken(space, index, &found, step))
            continue;
        /* A repeated grid aliases a peak with equal power, so a later one must clearly beat it. */
        double contrast = amplitude / background(&found, step);
        period = fmin(fundamental(&found, step), range->upper);
        if (amplitude > 1.05 * highest) {
            highest = amplitude;
            peaks->strongest = period;
        }
        if (contrast > 1.5 * clearest) {
            clearest = contrast;
            peaks->clearest = period;
        }
    }
    return IK_OK;
}

ik_status ik_gp_find_peaks(const ik_gp_space *space, const ik_gp_data *data, int64_t index,
                           ik_gp_peaks *peaks) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, find_peaks(&pool, space, data, index, peaks));
}
