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

static ik_status score(ik_pool *pool, const ik_operand operands[3], ik_gp_scores *scores) {
    double *columns[3], width = 0, squares = 0, surprise = 0, covered = 0;
    for (int i = 0; i < 3; i++) {
        const ik_tensor *column = operands[i].tensor;
        IK_TRY(ik_tensor_check(operands[i].name, column, 1, IK_REAL_DTYPES));
        if (column->shape[0] != operands->tensor->shape[0])
            return IK_FAIL(IK_ERR_SHAPE, "%s is %s, but y is %s", operands[i].name,
                           ik_shape_name(column).text, ik_shape_name(operands->tensor).text);
    }
    ik_device home;
    IK_TRY(ik_operands_device(operands, 3, &home));
    for (int i = 0; i < 3; i++)
        IK_TRY(ik_tensor_read(pool, operands[i].tensor, scores->stream, IK_FLOAT64, &columns[i]));
    IK_TRY(ik_gp_interval_width(0.95, &width));
    const double *y = columns[0], *mean = columns[1], *deviation = columns[2];
    scores->rows = 0;
    for (int64_t i = 0; i < operands->tensor->shape[0]; i++) {
        if (isnan(mean[i]))
            continue;
        double error = y[i] - mean[i], z = error / deviation[i];
        squares += error * error;
        surprise += (z * z + log(2 * M_PI)) / 2 + log(deviation[i]);
        covered += fabs(error) <= width * deviation[i];
        scores->rows++;
    }
    scores->rmse = sqrt(squares / (double)scores->rows);
    scores->nll = surprise / (double)scores->rows;
    scores->coverage95 = covered / (double)scores->rows;
    return IK_OK;
}

ik_status ik_gp_score(const ik_tensor *y, const ik_tensor *mean, const ik_tensor *deviation,
                      ik_gp_scores *scores) {
    if (!scores)
        return IK_FAIL(IK_ERR_ARGUMENT, "scores is NULL");
    const ik_operand operands[] = {{"y", y}, {"mean", mean}, {"deviation", deviation}};
    ik_gp_scores found = {0};
    ik_pool pool = {0};
    IK_TRY(ik_read_sized("scores", scores, &found, sizeof found));
    IK_TRY(ik_pool_release(&pool, score(&pool, operands, &found)));
    return ik_write_sized("scores", scores, &found, sizeof found);
}
