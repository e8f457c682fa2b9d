/* What makes up for what Laplace's approximation, or its model, misses of the rows. */
#include "gp/fit/noise/left_out.h"
#include "gp/model/target/outcome.h"
#include "gp/model/train/passes.h"

#include <math.h>

enum { MOST_ROWS = 4000, MOST_STEPS = 12 };

static const double step_factor = 1.12;

/* Platt's targets, just short of 0 and 1, keep the factor finite where no row is mistaken. */
static double log_loss(const ik_gp_model *model, ik_gp_left_out left_out, double stretch) {
    const ik_gp_data *data = &model->problem.data;
    const ik_gp_observation how = {IK_GP_BERNOULLI, .stretch = stretch};
    int64_t rows = ik_min(data->rows, MOST_ROWS);
    double counts[2] = {0}, loss = 0;
    for (int64_t i = 0; i < rows; i++)
        counts[data->observed[i] > 0]++;
    for (int64_t i = 0; i < rows; i++) {
        double mean = model->target_mean + data->y[i] - left_out.error[i], wrong = 0, unused = 0;
        double doubt = 1 / (counts[data->observed[i] > 0] + 2);
        ik_gp_outcome outcome = {&how, data->observed[i] > 0 ? -mean : mean,
                                 .deviation = sqrt(left_out.variance[i])};
        ik_gp_outcome_moments(&outcome, &wrong, &unused);
        wrong = fmin(fmax(wrong, 1e-12), 1 - 1e-12);
        loss -= (1 - doubt) * log1p(-wrong) + doubt * log(wrong);
    }
    return loss;
}

/* Where classes are well apart, the posterior is skewed and its mode lies much nearer to 0 than its
 * mean. Laplace's probabilities are then too close to a half (Kuss and Rasmussen, 2005). One factor
 * on the mean makes up for that: the one with the least log loss on rows left out in turn. */
static void choose_stretch(ik_gp_model *model, ik_gp_left_out left_out) {
    double least = log_loss(model, left_out, 0);
    for (int step = 1; step <= MOST_STEPS; step++) {
        double stretch = pow(step_factor, step) - 1, loss = log_loss(model, left_out, stretch);
        if (!(loss < least))
            break;
        least = loss;
        model->how.stretch = stretch;
    }
}

/* A log-normal rate explains many zeros by a large variance, and its upper tail then holds a mean
 * that the counts never show. As in Duan's smearing, the rows' own total corrects it. Far
 * from the rows that tail would hold any mean at all, so the function's variance is limited. */
static void measure_excess(ik_gp_model *model, ik_gp_left_out left_out) {
    const double tolerated = 0.05; /* in the total's logarithm */
    const double widest_function = 4;
    const ik_gp_data *data = &model->problem.data;
    double noise = model->hyper.noise, expected = 0, total = 0.5;
    for (int64_t i = 0; i < data->rows; i++) {
        double own = ik_gp_row_noise(data, noise, i), share = own / (own + left_out.variance[i]);
        double mean = model->target_mean + data->y[i] - own * model->shuffled_alpha[i];
        expected += exp(mean + (fmin(share * left_out.variance[i], widest_function) + noise) / 2);
        total += data->observed[i];
    }
    model->how.excess = fmin(fmax(2 * (log(expected / total) - tolerated), 0), noise);
    model->how.widest = noise - model->how.excess + widest_function;
}

static ik_status calibrate(ik_pool *pool, ik_gp_model *model) {
    ik_gp_problem problem = model->problem;
    ik_gp_left_out left_out;
    problem.solver = model->solver_used;
    IK_TRY(ik_gp_left_out_open(pool, problem.data.rows, &left_out));
    IK_TRY(ik_gp_draft_left_out(&problem, &model->hyper, left_out));
    (model->how.family == IK_GP_POISSON ? measure_excess : choose_stretch)(model, left_out);
    return IK_OK;
}

ik_status ik_gp_calibrate(ik_gp_model *model) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, calibrate(&pool, model));
}
