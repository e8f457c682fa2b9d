/* The inputs at which a model of one input forecasts. */
#include "gp/model/model.h"
#include "table/schema/schema.h"
#include "table/schema/steps.h"

static ik_status continue_input(ik_pool *pool, const ik_gp_model *whole, int64_t count,
                                double *next) {
    const ik_gp_model *model = whole;
    const ik_schema *schema = model->schema;
    const ik_column *column = NULL;
    for (int64_t j = 0, most = 0; j < whole->outputs.part_count; j++)
        if (whole->outputs.parts[j]->data.rows > most) {
            model = whole->outputs.parts[j];
            most = model->data.rows;
        }
    int64_t used = 0;
    for (int64_t i = 0; i < schema->count; i++)
        if (model->input_used[schema->entries[i].column.first_input]) {
            column = &schema->entries[i].column;
            used++;
        }
    if (used != 1)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "a horizon continues a model of one input, and this one uses %" PRId64
                       " columns",
                       used);
    if (column->categories)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "a horizon continues numbers, dates or times, and '%.100s' is a category",
                       column->name);
    const ik_gp_data *data = &model->data;
    int64_t k = column->first_input;
    double *values;
    IK_TRY(IK_NEW(pool, values, data->rows));
    for (int64_t i = 0; i < data->rows; i++)
        values[i] = model->input_mean[k] + model->input_scale[k] * data->x[i * data->dims + k];
    return ik_continue_column(pool, column, values, data->rows, count, next);
}

ik_status ik_gp_horizon(const ik_gp_model *model, int64_t count, double *next) {
    if (!model || !next || count < 0)
        return IK_FAIL(IK_ERR_ARGUMENT, "model or next is NULL, or the count is negative");
    ik_pool pool = {0};
    return ik_pool_release(&pool, continue_input(&pool, model, count, next));
}
