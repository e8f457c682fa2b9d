/* A starting period, from a periodogram of unevenly spaced rows. The likelihood has a narrow peak
 * at each period, which no climb finds from afar. */
#include "gp/space.h"

#include <complex.h>
#include <math.h>

enum { SAMPLE_ROWS = 2000, TREND_DEGREE = 3, OVERSAMPLING = 8, FEWEST_CYCLES = 2 };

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

/* In cycles over the whole span, up to half the rows, past which even spacing would alias. */
static ik_status strongest_frequency(ik_pool *pool, const double *place, const double *y, int64_t n,
                                     double *cycles) {
    double complex *waves, *turns;
    IK_TRY(IK_NEW(pool, waves, n));
    IK_TRY(IK_NEW(pool, turns, n));
    for (int64_t i = 0; i < n; i++) {
        turns[i] = cexp(2 * M_PI * I * place[i] / OVERSAMPLING);
        waves[i] = y[i] * cexp(2 * M_PI * I * place[i] * FEWEST_CYCLES);
    }
    double strongest = -1;
    for (int64_t step = (int64_t)FEWEST_CYCLES * OVERSAMPLING; step < n * OVERSAMPLING / 2;
         step++) {
        double complex sum = 0;
        for (int64_t i = 0; i < n; i++) {
            sum += waves[i];
            waves[i] *= turns[i];
        }
        /* A repeated grid aliases a peak with equal power, so a later one must clearly beat it. */
        bool adjacent = (double)(step - 1) / OVERSAMPLING == *cycles;
        if (cabs(sum) > strongest * (adjacent ? 1 : 1.05)) {
            strongest = cabs(sum);
            *cycles = (double)step / OVERSAMPLING;
        }
    }
    return IK_OK;
}

static ik_status guess(ik_pool *pool, const ik_gp_data *data, int64_t column, double *period) {
    int64_t n = ik_min(data->rows, SAMPLE_ROWS);
    double *place, *y, low = INFINITY, high = -INFINITY, cycles = FEWEST_CYCLES;
    IK_TRY(IK_NEW(pool, place, n));
    IK_TRY(IK_NEW(pool, y, n));
    for (int64_t i = 0; i < n; i++) {
        place[i] = data->x[i * data->dims + column];
        y[i] = data->y[i];
        low = fmin(low, place[i]);
        high = fmax(high, place[i]);
    }
    for (int64_t i = 0; high > low && i < n; i++)
        place[i] = (place[i] - low) / (high - low) - 0.5;
    if (high > low) {
        IK_TRY(remove_trend(pool, place, n, y));
        IK_TRY(strongest_frequency(pool, place, y, n, &cycles));
    }
    *period = (high - low) / cycles;
    return IK_OK;
}

ik_status ik_gp_guess_period(const ik_gp_data *data, int64_t column, double *period) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, guess(&pool, data, column, period));
}
