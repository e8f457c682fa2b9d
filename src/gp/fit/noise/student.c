#include "gp/fit/noise/student.h"

#include "gp/fit/noise/left_out.h"

#include <math.h>
#include <string.h>

enum { ROW_STEPS = 8, SCALE_STEPS = 12 };

/* Below 3, the noise's deviation would say little about its intervals. */
static const double freedoms[] = {3, 4, 6, 10, 20, 50};

/* A gross outlier's square, in squared scales; and the share by which those may raise the noise. */
static const double gross_square = 100, most_widening = 0.2;

static double log_normalizer(double freedom) {
    int sign;
    return lgamma_r((freedom + 1) / 2, &sign) - lgamma_r(freedom / 2, &sign) -
           log(freedom * M_PI) / 2;
}

double ik_gp_student_correction(const ik_gp_data *data, double freedom) {
    double half = (freedom + 1) / 2;
    double sum = (double)data->rows * (log_normalizer(freedom) + log(2 * M_PI) / 2 + half);
    for (int64_t i = 0; i < data->rows; i++) {
        double factor = data->noise_factor[i];
        sum += log(factor) / 2 - half * log(factor * (1 + 1 / freedom)) - freedom / (2 * factor);
    }
    return sum;
}

/* The mean square of the row's target less the function, once the row has this noise. */
static double expected_square(ik_gp_left_out left_out, int64_t row, double noise) {
    double share = noise / (noise + left_out.variance[row]), error = share * left_out.error[row];
    return error * error + share * left_out.variance[row];
}

/* Each candidate gets the scale that suits it. Gross outliers would always choose the heaviest
 * tail, which discounts sound rows too. They only rule out the tails that they would widen. */
static double choose_freedom(double *squares, int64_t rows, double noise) {
    int64_t kept = 0;
    for (int64_t i = 0; i < rows; i++)
        if (squares[i] < gross_square * noise)
            squares[kept++] = squares[i];
    double best = -INFINITY, chosen = freedoms[0], n = (double)kept;
    for (size_t k = 0; k < sizeof freedoms / sizeof *freedoms; k++) {
        double freedom = freedoms[k], scale = noise;
        if ((freedom + 1) * (double)(rows - kept) > most_widening * (double)rows)
            break;
        for (int step = 0; step < SCALE_STEPS; step++) {
            double sum = 0;
            for (int64_t i = 0; i < kept; i++)
                sum += squares[i] / (freedom + squares[i] / scale);
            scale = (freedom + 1) * sum / n;
        }
        double bound = n * (log_normalizer(freedom) - log(scale) / 2);
        for (int64_t i = 0; i < kept; i++)
            bound -= (freedom + 1) / 2 * log1p(squares[i] / (freedom * scale));
        chosen = bound > best ? freedom : chosen;
        best = fmax(best, bound);
    }
    return chosen;
}

/* Returns the largest change of a logarithm. */
static double update_factors(const ik_gp_data *data, ik_gp_left_out left_out, double noise,
                             double freedom) {
    double largest = 0;
    for (int64_t i = 0; i < data->rows; i++) {
        double factor = data->noise_factor[i];
        for (int step = 0; step < ROW_STEPS; step++)
            factor =
                (freedom + expected_square(left_out, i, noise * factor) / noise) / (freedom + 1);
        largest = fmax(largest, fabs(log(factor / data->noise_factor[i])));
        data->noise_factor[i] = factor;
    }
    return largest;
}

static ik_status reweigh(ik_pool *pool, const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                         ik_gp_reweighting *r) {
    const ik_gp_data *data = &problem->data;
    ik_gp_left_out left_out;
    double *before, *squares, moved = INFINITY;
    IK_TRY(ik_gp_left_out_open(pool, data->rows, &left_out));
    IK_TRY(IK_NEW(pool, before, data->rows));
    IK_TRY(IK_NEW(pool, squares, data->rows));
    memcpy(before, data->noise_factor, (size_t)data->rows * sizeof *before);
    for (int pass = 0; pass < r->passes && moved > r->tolerance; pass++) {
        IK_TRY(ik_gp_draft_left_out(problem, hyper, left_out));
        for (int64_t i = 0; i < data->rows; i++)
            squares[i] = expected_square(left_out, i, hyper->noise * data->noise_factor[i]);
        if (r->fits_freedom && pass == 0)
            r->freedom = choose_freedom(squares, data->rows, hyper->noise);
        moved = update_factors(data, left_out, hyper->noise, r->freedom);
    }
    double sum = 0;
    for (int64_t i = 0; i < data->rows; i++)
        sum += pow(log(data->noise_factor[i] / before[i]), 2);
    r->change = sqrt(sum / (double)data->rows);
    return IK_OK;
}

ik_status ik_gp_reweigh(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                        ik_gp_reweighting *reweighting) {
    ik_pool pool = {0};
    if (!(hyper->noise > 0))
        return IK_FAIL(IK_ERR_ARGUMENT, "the student_t likelihood needs a noise above 0");
    return ik_pool_release(&pool, reweigh(&pool, problem, hyper, reweighting));
}
