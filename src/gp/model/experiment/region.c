#include "gp/model/experiment/region.h"

#include "table/schema/schema.h"

#include <math.h>
#include <string.h>

/* As a share of a range. */
static const double least_distance = 1e-4;

/* Rounding in the scaling would turn a bound of 0 into 1e-17. */
static double training_extreme(const ik_gp_model *model, int64_t k, double sign) {
    double most = -INFINITY;
    for (int64_t i = 0; i < model->data.rows; i++)
        most = fmax(most, sign * model->data.x[i * model->data.dims + k]);
    double offset = model->input_scale[k] * sign * most, value = model->input_mean[k] + offset;
    double digit = pow(10, ceil(log10(fabs(model->input_mean[k]) + fabs(offset))) - 14);
    return digit > 0 && digit < 1 ? round(value / digit) / round(1 / digit) : value;
}

static ik_status read_range(const ik_gp_model *model, const ik_gp_suggestion *request, int64_t k,
                            ik_gp_interval *input) {
    const char *name = model->input_names[k];
    double lower = request->lower ? request->lower[k] : NAN;
    double upper = request->upper ? request->upper[k] : NAN;
    double step = request->step ? request->step[k] : 0;
    lower = isnan(lower) ? training_extreme(model, k, -1) : lower;
    upper = isnan(upper) ? training_extreme(model, k, 1) : upper;
    if (!(fabs(lower) <= IK_GP_LARGEST_VALUE && fabs(upper) <= IK_GP_LARGEST_VALUE))
        return IK_FAIL(IK_ERR_ARGUMENT, "the range of '%.100s' must be finite, and within %g", name,
                       IK_GP_LARGEST_VALUE);
    if (lower > upper)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the range of '%.100s' is empty: it goes from %.15g to %.15g", name, lower,
                       upper);
    if (!(step >= 0 && step <= IK_GP_LARGEST_VALUE))
        return IK_FAIL(IK_ERR_ARGUMENT, "the step of '%.100s' is %g, but must be 0 or more", name,
                       step);
    if (step > 0)
        upper = fmin(lower + step * floor((upper - lower) / step + 1e-9), upper);
    *input = (ik_gp_interval){.own_lower = lower, .own_upper = upper, .own_step = step};
    return IK_OK;
}

ik_status ik_gp_region_open(ik_pool *pool, const ik_gp_model *model,
                            const ik_gp_suggestion *request, ik_gp_region *region) {
    *region = (ik_gp_region){model, .dims = model->data.dims};
    IK_TRY(IK_NEW(pool, region->inputs, region->dims));
    for (int64_t c = 0; c < model->schema->count; c++) {
        const ik_column *column = &model->schema->entries[c].column;
        bool any = !column->categories;
        for (int64_t k = column->first_input; k < column->first_input + column->input_count; k++) {
            ik_gp_interval *input = &region->inputs[k];
            *input = (ik_gp_interval){.category = true,
                                      .allowed = !request->upper || request->upper[k] != 0,
                                      .own_upper = 1};
            if (!column->categories)
                IK_TRY(read_range(model, request, k, input));
            input->lower = ik_gp_scaled_input(model, k, input->own_lower);
            input->upper = ik_gp_scaled_input(model, k, input->own_upper);
            input->step = input->own_step / model->input_scale[k];
            any |= input->allowed;
            region->has_steps |= input->step > 0;
            region->most_neighbours += input->step > 0 ? 2 : input->allowed;
        }
        if (!any)
            return IK_FAIL(IK_ERR_ARGUMENT, "the range of '%.100s' is empty: it has no category",
                           column->name);
    }
    return IK_OK;
}

static double share_of(const ik_gp_interval *input, double value) {
    return (value - input->lower) / (input->upper - input->lower);
}

static void set_category(const ik_gp_region *region, const ik_column *column, int64_t chosen,
                         double *point) {
    for (int64_t k = column->first_input; k < column->first_input + column->input_count; k++)
        point[k] = k == chosen ? region->inputs[k].upper : region->inputs[k].lower;
}

void ik_gp_snap(const ik_gp_region *region, double *point) {
    const ik_schema *schema = region->model->schema;
    for (int64_t c = 0; c < schema->count; c++) {
        const ik_column *column = &schema->entries[c].column;
        int64_t first = column->first_input, chosen = -1;
        const ik_gp_interval *input = &region->inputs[first];
        if (!column->categories) {
            if (input->step > 0)
                point[first] =
                    input->lower + input->step * round((point[first] - input->lower) / input->step);
            point[first] = fmin(fmax(point[first], input->lower), input->upper);
            continue;
        }
        for (int64_t k = first; k < first + column->input_count; k++)
            if (region->inputs[k].allowed &&
                (chosen < 0 || share_of(&region->inputs[k], point[k]) >
                                   share_of(&region->inputs[chosen], point[chosen])))
                chosen = k;
        set_category(region, column, chosen, point);
    }
}

void ik_gp_place_uniformly(const ik_gp_region *region, double *draws) {
    for (int64_t k = 0; k < region->dims; k++) {
        const ik_gp_interval *input = &region->inputs[k];
        draws[k] =
            input->lower - input->step / 2 + draws[k] * (input->upper - input->lower + input->step);
    }
    ik_gp_snap(region, draws);
}

int64_t ik_gp_list_neighbours(const ik_gp_region *region, const double *point, double *out) {
    const ik_schema *schema = region->model->schema;
    int64_t count = 0;
    for (int64_t c = 0; c < schema->count; c++) {
        const ik_column *column = &schema->entries[c].column;
        for (int64_t k = column->first_input; k < column->first_input + column->input_count; k++) {
            const ik_gp_interval *input = &region->inputs[k];
            for (int move = 0; move < (input->step > 0 ? 2 : input->allowed); move++) {
                double *next = memcpy(out + count++ * region->dims, point,
                                      (size_t)region->dims * sizeof *point);
                if (input->category)
                    set_category(region, column, k, next);
                else
                    next[k] = fmin(fmax(point[k] + (2 * move - 1) * input->step, input->lower),
                                   input->upper);
            }
        }
    }
    return count;
}

bool ik_gp_same_point(const ik_gp_region *region, const double *a, const double *b) {
    for (int64_t k = 0; k < region->dims; k++) {
        const ik_gp_interval *input = &region->inputs[k];
        double least =
            input->step > 0 ? input->step / 4 : least_distance * (input->upper - input->lower);
        if (fabs(a[k] - b[k]) > least)
            return false;
    }
    return true;
}

void ik_gp_unscale_point(const ik_gp_region *region, double *point) {
    for (int64_t k = 0; k < region->dims; k++) {
        const ik_gp_interval *input = &region->inputs[k];
        double offset = point[k] - input->lower;
        double own = input->step > 0 ? round(offset / input->step) * input->own_step
                                     : offset * region->model->input_scale[k];
        point[k] = point[k] >= input->upper ? input->own_upper
                                            : fmin(input->own_lower + own, input->own_upper);
    }
}
