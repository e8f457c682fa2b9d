#include "gp/model/parts.h"

#include <math.h>
#include <string.h>

ik_status ik_gp_check_outputs(const ik_gp_model *model, const ik_gp_data *whole, int64_t columns) {
    const ik_gp_outputs *outputs = &model->outputs;
    bool classes = outputs->kind == IK_GP_CLASSES;
    if (columns != (classes ? 0 : outputs->count))
        return IK_FAIL(IK_ERR_SHAPE, "y has %" PRId64 " columns, but the model takes %" PRId64 "%s",
                       ik_max(columns, 1), classes ? 1 : ik_max(outputs->count, 1),
                       classes || !outputs->count ? ", as a vector" : ", as a matrix");
    if (!outputs->count)
        return ik_gp_check_targets(&model->how, model->target_name, whole->y, whole->rows, 1);
    for (int64_t j = 0; j < columns; j++)
        IK_TRY(ik_gp_check_targets(&model->how, outputs->names[j], whole->y + j, whole->rows,
                                   columns));
    for (int64_t i = 0; classes && i < whole->rows; i++)
        if (whole->y[i] < 0 || whole->y[i] >= (double)outputs->count ||
            whole->y[i] != floor(whole->y[i]))
            return IK_FAIL(IK_ERR_VALUE,
                           "y is %g in row %" PRId64
                           ", but must number a class, from 0 to %" PRId64,
                           whole->y[i], i, outputs->count - 1);
    return IK_OK;
}

static ik_status stack_outputs(ik_pool *pool, const ik_gp_model *model, const ik_gp_data *whole,
                               ik_gp_data *part) {
    const ik_gp_outputs *outputs = &model->outputs;
    int64_t t = outputs->count, dims = whole->dims, values = 0;
    for (int64_t i = 0; i < whole->rows * t; i++)
        values += !isnan(whole->y[i]);
    *part = (ik_gp_data){.dims = dims + t};
    IK_TRY(IK_NEW(pool, part->x, values * part->dims));
    IK_TRY(IK_NEW(pool, part->y, values));
    IK_TRY(IK_NEW(pool, part->noise_factor, values));
    IK_TRY(IK_NEW(pool, part->observed, values));
    for (int64_t i = 0; i < whole->rows * t; i++) {
        int64_t j = i % t, row = part->rows;
        if (isnan(whole->y[i]))
            continue;
        memcpy(mempcpy(part->x + row * part->dims, whole->x + i / t * dims,
                       (size_t)dims * sizeof(double)),
               outputs->loadings + j * t, (size_t)t * sizeof(double));
        part->y[row] =
            (ik_gp_transformed(&model->how, whole->y[i]) - outputs->mean[j]) / outputs->scale[j];
        part->noise_factor[row] = outputs->noise_factor[j];
        part->observed[row] = (double)j;
        part->rows++;
    }
    return IK_OK;
}

ik_status ik_gp_part_rows(ik_pool *pool, const ik_gp_model *model, int64_t index,
                          const ik_gp_data *whole, ik_gp_data *part) {
    const ik_gp_outputs *outputs = &model->outputs;
    if (outputs->kind == IK_GP_CORRELATED)
        return stack_outputs(pool, model, whole, part);
    bool classes = outputs->kind == IK_GP_CLASSES;
    double own_class = (double)(index + outputs->count - outputs->part_count);
    int64_t *rows, count = 0;
    *part = (ik_gp_data){whole->rows, whole->dims, .x = whole->x};
    IK_TRY(IK_NEW(pool, part->y, whole->rows));
    IK_TRY(IK_NEW(pool, rows, whole->rows));
    for (int64_t i = 0; i < whole->rows; i++) {
        part->y[i] = classes ? whole->y[i] == own_class : whole->y[i * outputs->count + index];
        rows[count] = i;
        count += !isnan(part->y[i]);
    }
    return count < whole->rows ? ik_gp_gather_data(pool, rows, count, part) : IK_OK;
}

void ik_gp_trim_part(const ik_gp_model *model, int64_t index) {
    const double kept_share = 0.25;
    if (model->outputs.part_count < 2)
        return;
    ik_gp_model *part = model->outputs.parts[index];
    pthread_mutex_lock(&part->lock);
    double rows = (double)part->system.rows;
    if ((double)(index + 1) * rows * rows * sizeof(double) >
        kept_share * part->device_set.workers->memory)
        ik_gp_system_close(&part->system, IK_OK);
    pthread_mutex_unlock(&part->lock);
}
