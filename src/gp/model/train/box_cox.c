/* Box-Cox's exponent. At a fit's hyperparameters, one batch of solves gives the likelihood of every
 * exponent, with the variances' common scale at its best. The fit is then made again. */
#include "gp/fit/noise/left_out.h"
#include "gp/model/train/passes.h"
#include "runtime/transfer.h"

#include <math.h>

enum { EXPONENTS = 101, MOST_ROUNDS = 6, EXPONENT_ROWS = 1500, GAIN_ROWS = 1000 };

static const double first_exponent = 0.5, settled_change = 0.03;

void ik_gp_scale_targets(ik_gp_model *model, double raw_mean, ik_gp_data *data) {
    for (int64_t i = 0; data->observed && i < data->rows; i++)
        data->y[i] = ik_gp_transformed(&model->how, data->observed[i]);
    ik_gp_spread target = model->normalized ? ik_gp_measure_column(data->y, data->rows, 1)
                                            : (ik_gp_spread){raw_mean, 1};
    model->target_mean = target.mean;
    model->target_scale = target.deviation;
    for (int64_t i = 0; i < data->rows; i++) {
        data->y[i] = (data->y[i] - target.mean) / target.deviation;
        if (data->known_noise)
            data->known_noise[i] = data->known_noise[i] / target.deviation / target.deviation;
    }
}

/* Scores `count` exponents from 0, a step apart, by the log likelihood of a row but for a constant.
 * Targets are divided by their geometric mean, which makes every transform's Jacobian 1. */
static ik_status score_exponents(ik_pool *pool, const ik_gp_problem *problem,
                                 const ik_gp_hyper *hyper, const double *y, int count, double step,
                                 double *scores) {
    int64_t n = problem->data.rows;
    double *columns, mean_log = 0;
    IK_TRY(IK_NEW(pool, columns, n * count));
    for (int64_t i = 0; i < n; i++)
        mean_log += log(y[i]) / (double)n;
    for (int k = 0; k < count; k++) {
        ik_gp_observation how = {.transform = IK_GP_BOX_COX, k * step, .unit = exp(mean_log)};
        for (int64_t i = 0; i < n; i++)
            columns[i * count + k] = fmin(ik_gp_transformed(&how, y[i]), IK_GP_LARGEST_VALUE);
        double mean = ik_gp_measure_column(columns + k, n, count).mean;
        for (int64_t i = 0; i < n; i++)
            columns[i * count + k] -= mean;
    }
    ik_gp_system system;
    ik_status status = ik_gp_problem_system(
        problem, hyper, ik_gp_methods_of(ik_gp_draft_solver(problem, &hyper->kernel)), &system);
    if (status == IK_OK)
        status = ik_gp_system_solve(&system, &(ik_gp_solve){count, columns, .squares = scores});
    IK_TRY(ik_gp_system_close(&system, status));
    for (int k = 0; k < count; k++)
        scores[k] = -log(scores[k]) / 2;
    return IK_OK;
}

static ik_status best_exponent(ik_gp_training *t, int64_t rows, double *exponent) {
    const double step = IK_GP_LARGEST_EXPONENT / (EXPONENTS - 1);
    double scores[EXPONENTS] = {0};
    ik_pool pool = {0};
    ik_gp_problem subset = t->problem;
    subset.data.rows = rows;
    IK_TRY(ik_pool_release(&pool, score_exponents(&pool, &subset, &t->model->hyper,
                                                  subset.data.observed, EXPONENTS, step, scores)));
    int best = 0;
    for (int k = 1; k < EXPONENTS; k++)
        best = scores[k] > scores[best] ? k : best;
    *exponent = best * step;
    return ik_group_broadcast(ik_gp_group(subset.device_set), exponent, sizeof *exponent);
}

ik_status ik_gp_train_box_cox(ik_gp_training *t) {
    ik_gp_model *model = t->model;
    int64_t rows = ik_min(model->data.rows, EXPONENT_ROWS);
    double next = first_exponent;
    for (int round = 0;; round++) {
        bool last = round == MOST_ROUNDS ||
                    (round > 0 && fabs(next - model->how.exponent) < settled_change);
        model->how.exponent = next;
        ik_gp_scale_targets(model, t->options.mean, &t->problem.data);
        IK_TRY(ik_check_finite("the transformed y", t->problem.data.y, IK_FLOAT64, model->data.rows,
                               1, IK_GP_LARGEST_VALUE));
        if (last)
            return ik_gp_train(t, (ik_gp_pass){.draft = model->how.family != IK_GP_GAUSSIAN});
        IK_TRY(ik_gp_train(t, (ik_gp_pass){.draft = true, .rows = rows}));
        IK_TRY(best_exponent(t, rows, &next));
    }
}

static ik_status find_gain(ik_pool *pool, const ik_gp_model *model, double *gain) {
    ik_gp_problem subset = model->problem;
    double *y, scores[2] = {0};
    IK_TRY(IK_NEW(pool, y, subset.data.rows));
    for (int64_t i = 0; i < subset.data.rows; i++)
        if ((y[i] = model->target_mean + model->target_scale * subset.data.y[i]) <=
            1e-12 * fabs(model->target_mean)) /* which is 0 to rounding */
            return IK_OK;
    subset.data.rows = ik_min(subset.data.rows, GAIN_ROWS);
    ik_status status = score_exponents(pool, &subset, &model->hyper, y, 2, 1, scores);
    if (status == IK_OK && isfinite(scores[0] - scores[1]))
        *gain = scores[0] - scores[1];
    return status == IK_ERR_NUMERIC ? IK_OK : status;
}

ik_status ik_gp_log_transform_gain(ik_gp_model *model, double *gain) {
    if (!model || !gain)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", model ? "gain" : "model");
    *gain = 0;
    if (model->outputs.part_count || !ik_gp_is_plain(&model->how) || model->data.known_noise)
        return IK_OK;
    ik_pool pool = {0};
    pthread_mutex_lock(&model->lock);
    ik_gp_device_set_begin(&model->device_set, NULL);
    ik_status status = ik_pool_release(&pool, find_gain(&pool, model, gain));
    pthread_mutex_unlock(&model->lock);
    return status;
}
