/* Normal intervals, and the scores of predictions against known targets. */
#include "runtime/tensor.h"
#include "runtime/transfer.h"

#include <isokern/gp.h>

#include <math.h>

/* By bisection. Each of erf and erfc keeps its digits where it is small. */
ik_status ik_gp_interval_width(double level, double *deviations) {
    if (!deviations)
        return IK_FAIL(IK_ERR_ARGUMENT, "deviations is NULL");
    if (!(level > 0 && level < 1))
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "level is %g, but must lie between 0 and 1, as 0.95 does for 95%%", level);
    double low = 0, high = 40, middle = high / 2;
    while (low < middle && middle < high) {
        bool narrow =
            level < 0.5 ? erf(middle / M_SQRT2) < level : erfc(middle / M_SQRT2) > 1 - level;
        *(narrow ? &low : &high) = middle;
        middle = (low + high) / 2;
    }
    *deviations = high;
    return IK_OK;
}

static ik_status score_classes(const double *y, const double *shares, int64_t rows, int64_t classes,
                               ik_gp_scores *scores) {
    double right = 0, surprise = 0;
    for (int64_t i = 0; i < rows; i++) {
        const double *own = shares + i * classes;
        if (!(y[i] >= 0 && y[i] < (double)classes && y[i] == floor(y[i])))
            return IK_FAIL(IK_ERR_VALUE, "y is %g in row %" PRId64 ", which numbers no class", y[i],
                           i);
        if (isnan(*own))
            continue;
        int64_t likeliest = 0;
        for (int64_t j = 1; j < classes; j++)
            likeliest = own[j] > own[likeliest] ? j : likeliest;
        right += (double)likeliest == y[i];
        surprise -= log(own[(int64_t)y[i]]);
        scores->rows++;
    }
    scores->accuracy = right / (double)scores->rows;
    scores->nll = surprise / (double)scores->rows;
    return IK_OK;
}

enum { ACTUAL, MEAN, DEVIATION, LOG_DENSITY, LEAST_LEVEL, OPERANDS };

static ik_status score_values(double *const columns[OPERANDS], int64_t rows, ik_gp_scores *scores) {
    double width = 0, squares = 0, surprise = 0, covered = 0;
    IK_TRY(ik_gp_interval_width(0.95, &width));
    for (int64_t i = 0; i < rows; i++) {
        double error = columns[ACTUAL][i] - columns[MEAN][i];
        if (isnan(error))
            continue;
        squares += error * error;
        scores->rows++;
        if (columns[LOG_DENSITY]) {
            surprise -= columns[LOG_DENSITY][i];
            covered += columns[LEAST_LEVEL][i] <= 0.95;
            continue;
        }
        double deviation = columns[DEVIATION][i], z = error / deviation;
        surprise += (z * z + log(2 * M_PI)) / 2 + log(deviation);
        covered += fabs(error) <= width * deviation;
    }
    scores->rmse = sqrt(squares / (double)scores->rows);
    scores->nll = surprise / (double)scores->rows;
    scores->coverage95 = covered / (double)scores->rows;
    return IK_OK;
}

static ik_status score(ik_pool *pool, const ik_operand operands[OPERANDS], ik_gp_scores *scores) {
    const ik_tensor *mean = operands[MEAN].tensor;
    bool classes = mean && mean->ndim == 2;
    int count = classes                                      ? DEVIATION
                : scores->log_density || scores->least_level ? OPERANDS
                                                             : LOG_DENSITY;
    double *columns[OPERANDS] = {0};
    for (int i = 0; i < count; i++) {
        const ik_tensor *column = operands[i].tensor;
        IK_TRY(
            ik_tensor_check(operands[i].name, column, 1 + (classes && i == MEAN), IK_REAL_DTYPES));
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): ik_tensor_check has refused NULL */
        if (column->shape[0] != operands->tensor->shape[0])
            return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but y is %s", operands[i].name,
                           ik_shape_name(column).text, ik_shape_name(operands->tensor).text);
    }
    ik_device home;
    IK_TRY(ik_operands_device(operands, count, &home));
    for (int i = 0; i < count; i++)
        IK_TRY(ik_tensor_read(pool, operands[i].tensor, scores->stream, IK_FLOAT64, &columns[i]));
    int64_t rows = operands->tensor->shape[0];
    scores->rows = 0;
    scores->rmse = scores->coverage95 = scores->accuracy = NAN;
    return classes ? score_classes(columns[ACTUAL], columns[MEAN], rows, mean->shape[1], scores)
                   : score_values(columns, rows, scores);
}

ik_status ik_gp_score(const ik_tensor *y, const ik_tensor *mean, const ik_tensor *deviation,
                      ik_gp_scores *scores) {
    if (!scores)
        return IK_FAIL(IK_ERR_ARGUMENT, "scores is NULL");
    ik_gp_scores found = {0};
    ik_pool pool = {0};
    IK_TRY(ik_read_sized("scores", scores, &found, sizeof found));
    const ik_operand operands[] = {{"y", y},
                                   {"mean", mean},
                                   {"deviation", deviation},
                                   {"log_density", found.log_density},
                                   {"least_level", found.least_level}};
    IK_TRY(ik_pool_release(&pool, score(&pool, operands, &found)));
    return ik_write_sized("scores", scores, &found, sizeof found);
}
