#include "hmm/gaussian/series.h"

#include "runtime/integer.h"
#include "runtime/tensor.h"
#include "runtime/threads.h"
#include "runtime/transfer.h"

#include <math.h>
#include <string.h>

#define LARGEST_VALUE 1e150 /* so that squares stay finite */

enum { ORDINARY, MISSING, PARTLY_MISSING, TOO_LARGE, ROWS_PER_TASK = 16384 };

typedef struct survey {
    const double *x;
    int64_t rows, features;
    uint8_t *kinds;
} survey;

static void survey_rows(void *context, int64_t task, int thread) {
    (void)thread;
    const survey *self = context;
    const int64_t d = self->features, end = ik_min((task + 1) * ROWS_PER_TASK, self->rows);
    const int64_t first = task * ROWS_PER_TASK;
    /* A magnitude's bits order it, with NaN last. This form of the usual case vectorises. */
    uint64_t limit, past = 0;
    memcpy(&limit, &(double){LARGEST_VALUE}, sizeof limit);
    for (int64_t at = first * d; at < end * d; at++) {
        uint64_t bits;
        memcpy(&bits, self->x + at, sizeof bits);
        past |= limit - (bits & INT64_MAX);
    }
    memset(self->kinds + first, ORDINARY, (size_t)(end - first));
    for (int64_t row = first; past > INT64_MAX && row < end; row++) {
        const double *values = self->x + row * d;
        int64_t ordinary = 0, missing = 0;
        while (ordinary < d && fabs(values[ordinary]) <= LARGEST_VALUE)
            ordinary++;
        for (int64_t j = ordinary; j < d; j++)
            missing += isnan(values[j]) != 0;
        self->kinds[row] = ordinary == d  ? ORDINARY
                           : missing == d ? MISSING
                           : missing      ? PARTLY_MISSING
                                          : TOO_LARGE;
    }
}

static ik_status check_lengths(const hmm_series *series) {
    int64_t left = series->rows;
    for (int64_t n = 0; n < series->sequences && left >= 0; n++) {
        const int64_t length = hmm_series_rows_in(series, n);
        if (length < 0)
            return IK_FAIL(IK_ERR_SHAPE, "lengths[%" PRId64 "] is negative", n);
        left -= length;
    }
    if (left != 0)
        return IK_FAIL(IK_ERR_SHAPE, "lengths must sum to the %" PRId64 " rows of X", series->rows);
    return IK_OK;
}

static ik_status find_windows(const uint8_t *kinds, int64_t features, int64_t lags,
                              hmm_series *series) {
    int64_t steps = 0, observed = 0;
    for (int64_t n = 0, row = 0; n < series->sequences; n++) {
        const int64_t first = row, end = row + hmm_series_rows_in(series, n);
        series->lengths[n] = ik_max(end - first - lags, 0);
        for (int64_t latest_missing = -1; row < end; row++) {
            if (kinds[row] == PARTLY_MISSING)
                return IK_FAIL(IK_ERR_VALUE,
                               "row %" PRId64 " of X is partly NaN: fill it in, or make it all NaN "
                               "to mark a missing observation",
                               row);
            if (kinds[row] == TOO_LARGE)
                return IK_FAIL(IK_ERR_VALUE, "row %" PRId64 " of X has infinity or a value past %g",
                               row, LARGEST_VALUE);
            latest_missing = kinds[row] == MISSING ? row : latest_missing;
            if (row - first < lags)
                continue;
            observed += latest_missing < row - lags;
            series->windows[steps++] = latest_missing < row - lags ? (row - lags) * features : -1;
        }
    }
    series->steps = steps;
    series->observed = observed;
    return IK_OK;
}

ik_status hmm_series_read(ik_pool *pool, const ik_hmm_gaussian *model, const ik_hmm_data *data,
                          hmm_series *series) {
    *series = (hmm_series){0};
    IK_TRY(ik_read_sized("data", data, &series->given, sizeof series->given));
    const ik_hmm_data *given = &series->given;
    const ik_tensor *x = given->x;
    ik_device home;
    IK_TRY(ik_tensor_check("X", x, 2, IK_REAL_DTYPES));
    IK_TRY(ik_operands_device(&(ik_operand){"X", x}, 1, &home));
    if (x->shape[1] != model->features)
        return IK_FAIL(IK_ERR_SHAPE, "X has %" PRId64 " features, but the model has %d",
                       x->shape[1], model->features);
    if (given->sequences < 0 || given->device_count < 0 || (given->device_count && !given->devices))
        return IK_FAIL(IK_ERR_ARGUMENT, "a count of the data is negative, or its devices are NULL");
    series->rows = x->shape[0];
    series->sequences = given->lengths ? given->sequences : 1;
    IK_TRY(check_lengths(series));
    series->x = x->data;
    if (ik_is_gpu(home) || x->dtype != IK_FLOAT64 || !ik_tensor_is_dense(x))
        IK_TRY(ik_tensor_read(pool, x, given->stream, IK_FLOAT64, &series->x));

    survey rows = {series->x, series->rows, model->features, NULL};
    IK_TRY(IK_NEW(pool, rows.kinds, series->rows));
    IK_TRY(IK_NEW(pool, series->lengths, series->sequences));
    IK_TRY(IK_NEW(pool, series->windows, series->rows));
    IK_TRY(ik_parallel_for(ik_get_num_threads(), given->cancel,
                           ik_ceil_div(series->rows, ROWS_PER_TASK), survey_rows, &rows));
    return find_windows(rows.kinds, model->features, model->lags, series);
}

ik_status hmm_series_cut(ik_pool *pool, const hmm_series *whole, int64_t longest,
                         hmm_series *pieces) {
    *pieces = *whole;
    IK_TRY(IK_NEW(pool, pieces->lengths, whole->sequences + whole->steps / longest));
    pieces->sequences = 0;
    for (int64_t n = 0; n < whole->sequences; n++)
        for (int64_t left = whole->lengths[n]; left > 0; left -= longest)
            pieces->lengths[pieces->sequences++] = ik_min(left, longest);
    return IK_OK;
}

ik_status hmm_series_choose(ik_pool *pool, const hmm_series *whole, const bool *is_chosen,
                            hmm_series *chosen) {
    *chosen = (hmm_series){whole->given, .x = whole->x};
    IK_TRY(IK_NEW(pool, chosen->lengths, whole->sequences));
    IK_TRY(IK_NEW(pool, chosen->windows, whole->steps));
    for (int64_t n = 0, first = 0; n < whole->sequences; first += whole->lengths[n++]) {
        if (!is_chosen[n])
            continue;
        chosen->lengths[chosen->sequences++] = whole->lengths[n];
        for (int64_t step = first; step < first + whole->lengths[n]; step++) {
            chosen->windows[chosen->steps++] = whole->windows[step];
            chosen->observed += whole->windows[step] >= 0;
        }
    }
    return IK_OK;
}
