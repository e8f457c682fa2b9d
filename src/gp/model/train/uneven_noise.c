/* Noise that differs by row: Student's outliers, and a level that follows the inputs. Both fit the
 * hyperparameters and the rows' noise factors in turn. The first factors change what the best
 * maximum is, so the second pass searches again. */
#include "gp/fit/noise/left_out.h"
#include "gp/fit/noise/student.h"
#include "gp/model/train/passes.h"

#include <math.h>

enum { STUDENT_ROUNDS = 10, NOISE_MODEL_ROUNDS = 3, FIXED_PASSES = 200 };

/* In the root mean square of the factors' logarithms. */
static const double settled_change = 0.03;

ik_status ik_gp_train_student(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    bool fixed = t->options.fixed;
    ik_gp_reweighting weights = {fixed ? FIXED_PASSES : 3, fixed ? 1e-6 : 0.05,
                                 .freedom = IK_GP_USUAL_FREEDOM, .change = INFINITY};
    for (int round = 0; round < (fixed ? 1 : STUDENT_ROUNDS) && weights.change > settled_change;
         round++) {
        IK_TRY(ik_gp_train(t, (ik_gp_pass){.warm = round > 1, .draft = true}));
        weights.fits_freedom = round > 0;
        weights.change = 0;
        IK_TRY(ik_gp_reweigh(&t->problem, &model->hyper, &weights));
        weights.change = round ? weights.change : INFINITY;
    }
    model->how.freedom = weights.freedom;
    IK_TRY(ik_gp_train(t, (ik_gp_pass){.warm = true}));
    t->optimum.evaluation.value += ik_gp_student_correction(&t->problem.data, weights.freedom);
    return IK_OK;
}

/* ---- A second process, for the noise's logarithm ---- */

typedef struct noise_rows {
    ik_gp_left_out left_out;
    double *targets, *variances; /* in the caller's order */
} noise_rows;

/* A left-out error is normal, with the row's noise plus the function's variance. The first round
 * regresses on the logarithms of the squares, which finds the level from any start. Later ones take
 * a step of Fisher scoring, which is over twice as efficient. */
static void linearize_noise(const ik_gp_training *t, bool first, const noise_rows *rows) {
    const double log_square_mean = -1.2704, log_square_variance = M_PI * M_PI / 2;
    const double least_square = 1e-3, most_square = 12, least_share = 0.1;
    const ik_gp_problem *problem = &t->problem;
    for (int64_t i = 0; i < problem->data.rows; i++) {
        int64_t row = problem->original_row[i];
        double noise = ik_gp_row_noise(&problem->data, t->model->hyper.noise, i);
        double whole = noise + rows->left_out.variance[i], share = fmax(noise / whole, least_share);
        double square = pow(rows->left_out.error[i], 2) / whole;
        rows->targets[row] = log(noise) + (first ? log(square + least_square) - log_square_mean
                                                 : (fmin(square, most_square) - 1) / share);
        /* Half of it is left for the noise model's own noise to find. */
        rows->variances[row] = (first ? log_square_variance : 2 / (share * share)) / 2;
    }
}

static ik_status fit_noise_model(ik_gp_training *t, const ik_tensor *x, const noise_rows *rows) {
    ik_gp_model *model = t->model;
    ik_device home = model->device_set.workers->queue.device;
    ik_gp_solver solver = ik_gp_draft_solver(&t->problem, &model->hyper.kernel);
    ik_gp_options options = {sizeof options,
                             &home,
                             1,
                             .cancel = t->options.cancel,
                             .kernel = t->options.kernel,
                             .solver = ik_gp_solver_name(solver),
                             .seed = t->options.seed,
                             .input_names = t->options.input_names,
                             .schema = t->options.schema,
                             .restarts = -1};
    ik_tensor y = ik_vector(rows->targets, IK_HOST, IK_FLOAT64, model->data.rows);
    ik_tensor known = ik_vector(rows->variances, IK_HOST, IK_FLOAT64, model->data.rows);
    ik_gp_free(model->noise_model);
    return ik_gp_fit(&options, x, &y, &known, &model->noise_model);
}

/* The noise model's mean at its own rows, about its prior mean. */
static void take_factors(ik_gp_training *t) {
    const ik_gp_model *fitted = t->model->noise_model;
    for (int64_t i = 0; i < t->problem.data.rows; i++) {
        int64_t row = t->problem.original_row[i];
        double noise = ik_gp_row_noise(&fitted->data, fitted->hyper.noise, row);
        t->problem.data.noise_factor[i] =
            exp(fitted->target_scale * (fitted->data.y[row] - noise * fitted->alpha[row]));
    }
}

ik_status ik_gp_train_noise_model(ik_gp_training *t, const ik_tensor *x) {
    ik_gp_model *model = t->model;
    noise_rows rows;
    if (!(model->hyper.noise > 0))
        return IK_FAIL(IK_ERR_ARGUMENT, "the heteroscedastic likelihood needs a noise above 0");
    IK_TRY(ik_gp_left_out_open(&t->pool, model->data.rows, &rows.left_out));
    IK_TRY(IK_NEW(&t->pool, rows.targets, model->data.rows));
    IK_TRY(IK_NEW(&t->pool, rows.variances, model->data.rows));
    for (int round = 0; round < NOISE_MODEL_ROUNDS; round++) {
        IK_TRY(ik_gp_draft_left_out(&t->problem, &model->hyper, rows.left_out));
        linearize_noise(t, round == 0, &rows);
        IK_TRY(fit_noise_model(t, x, &rows));
        take_factors(t);
        bool last = round + 1 == NOISE_MODEL_ROUNDS;
        IK_TRY(ik_gp_train(t, (ik_gp_pass){.warm = round > 0, .draft = !last}));
    }
    return IK_OK;
}
