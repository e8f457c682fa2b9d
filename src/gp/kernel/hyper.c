#include "gp/kernel/hyper.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const char *const role_names[] = {"lengthscale", "period",      "alpha",
                                         "sigma_0",     "outputscale", "noise"};

static const double default_noise = 0.1;
static const double smallest_scale = 1e-100, largest_scale = 1e150, largest_variance = 1e250;

ik_status ik_gp_check_value(ik_gp_role role, double value) {
    if (role == IK_GP_NOISE && !(value >= 0 && value <= largest_variance))
        return IK_FAIL(IK_ERR_ARGUMENT, "noise is %g, but must be from 0 to %g", value,
                       largest_variance);
    if (role == IK_GP_OUTPUTSCALE && !(value > 0 && value <= largest_variance))
        return IK_FAIL(IK_ERR_ARGUMENT, "outputscale is %g, but must be positive and at most %g",
                       value, largest_variance);
    if (role < IK_GP_OUTPUTSCALE && !(value >= smallest_scale && value <= largest_scale))
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is %g, but must be positive, from %g to %g",
                       role_names[role], value, smallest_scale, largest_scale);
    return IK_OK;
}

/* ---- Building ---- */

static int lengthscale_count(const ik_gp_factor *factor) {
    return factor->kind == IK_GP_LINEAR ? 0 : factor->axes;
}

static int second_count(const ik_gp_factor *factor) {
    return factor->kind == IK_GP_PERIODIC ? factor->axes : factor->kind > IK_GP_MATERN52;
}

static ik_status lay_out(ik_pool *pool, const ik_gp_formula *formula, int64_t dims,
                         ik_gp_hyper *hyper) {
    enum { MOST_AXES = 1 << 24 };
    ik_gp_expression shape = {.factor_count = formula->factor_count,
                              .term_count = formula->terms.count};
    for (int f = 0; f < shape.factor_count; f++) {
        const ik_gp_written_factor *written = &formula->factors[f];
        int64_t axes = written->columns ? written->column_count : dims;
        if (shape.axis_count + axes > (f ? IK_GP_MAX_INPUTS : MOST_AXES))
            return IK_FAIL(IK_ERR_ARGUMENT, "the kernel's factors use over %d columns between them",
                           f ? IK_GP_MAX_INPUTS : MOST_AXES);
        ik_gp_factor *factor = &shape.factors[f];
        *factor =
            (ik_gp_factor){written->kind, shape.axis_count, (int)axes, shape.parameter_count, 0};
        shape.axis_count += factor->axes;
        shape.parameter_count += lengthscale_count(factor) + second_count(factor);
    }
    shape.parameter_count += shape.term_count;
    memcpy(shape.terms, formula->terms.members, sizeof shape.terms);
    hyper->count = shape.parameter_count + 1;
    IK_TRY(ik_pool_allocate(pool, IK_HOST, 1, ik_gp_expression_bytes(&shape), &hyper->expression));
    *hyper->expression = shape;
    IK_TRY(IK_NEW(pool, hyper->parameters, hyper->count));
    IK_TRY(IK_NEW(pool, hyper->values, hyper->count));
    return IK_NEW(pool, hyper->lengthscale, dims);
}

/* What a day is in a column's own units. */
static ik_status day_length(const ik_gp_inputs *inputs, int64_t input, double *length) {
    char numbered[24];
    snprintf(numbered, sizeof numbered, "x%" PRId64, input);
    ik_column column = {.size = sizeof column,
                        .name = inputs->names ? inputs->names[input] : numbered};
    for (int64_t i = 0; inputs->schema && column.first_input + column.input_count <= input; i++)
        IK_TRY(ik_schema_column(inputs->schema, i, &column));
    *length = column.kind == IK_CELL_TIME ? 24 : 1;
    if (column.kind == IK_CELL_DATE || column.kind == IK_CELL_TIME)
        return IK_OK;
    return IK_FAIL(IK_ERR_ARGUMENT,
                   "the kernel gives a unit of time to '%.100s', which holds no dates or times: "
                   "write a bare number, or name the date as in periodic(period=1y, column=date)",
                   column.name);
}

static ik_status set_shape_value(ik_gp_hyper *hyper, int64_t index, ik_gp_parameter parameter,
                                 ik_gp_written written, int64_t axis, const ik_gp_inputs *inputs) {
    int64_t place = written.count == 1 ? 0 : axis;
    double day = 1;
    parameter.given = parameter.written = written.count > 0;
    hyper->parameters[index] = parameter;
    hyper->values[index] = 1;
    if (!written.count)
        return IK_OK;
    if (written.in_days[place])
        IK_TRY(day_length(inputs, parameter.column, &day));
    hyper->values[index] =
        written.values[place] * day /
        (parameter.in_column_units && inputs->scales ? inputs->scales[parameter.column] : 1);
    return IK_OK;
}

/* One written length is a different share of each column's deviation, so those are averaged. */
static ik_status make_isotropic(int f, const ik_gp_written_factor *written,
                                const ik_gp_options *options, ik_gp_hyper *hyper) {
    const ik_gp_factor *factor = &hyper->expression->factors[f];
    double *lengths = hyper->values + factor->first_parameter, mean = 0;
    bool one_each =
        written->lengthscale.count ? written->lengthscale.count > 1 : !!options->lengthscale;
    for (int k = 0; k < factor->axes; k++) {
        if (one_each && lengths[k] != *lengths)
            return IK_FAIL(IK_ERR_ARGUMENT,
                           "an isotropic %s has one length scale, but several are given",
                           ik_gp_kind_name(factor->kind));
        IK_TRY(ik_gp_check_value(IK_GP_LENGTHSCALE, lengths[k]));
        mean += log(lengths[k] / *lengths) / factor->axes;
    }
    double shared = *lengths * exp(mean);
    for (int k = 0; k < factor->axes; k++) {
        lengths[k] = shared;
        hyper->parameters[factor->first_parameter + k].isotropic = true;
    }
    return IK_OK;
}

static ik_status build_factor(int f, const ik_gp_written_factor *written,
                              const ik_gp_options *options, const ik_gp_inputs *inputs,
                              ik_gp_hyper *hyper) {
    const ik_gp_factor *factor = &hyper->expression->factors[f];
    bool periodic = factor->kind == IK_GP_PERIODIC;
    ik_gp_role second = periodic                   ? IK_GP_PERIOD
                        : factor->kind == IK_GP_RQ ? IK_GP_ALPHA
                                                   : IK_GP_SIGMA;
    const int64_t counts[][3] = {{IK_GP_LENGTHSCALE, written->lengthscale.count, factor->axes},
                                 {second, written->second.count, second_count(factor)}};
    for (int i = 0; i < 2; i++)
        if (counts[i][1] > 1 && counts[i][1] != counts[i][2])
            return IK_FAIL(IK_ERR_SHAPE, "%s has %" PRId64 " values of %s, but takes 1 or %" PRId64,
                           ik_gp_kind_name(factor->kind), counts[i][1], role_names[counts[i][0]],
                           counts[i][2]);
    for (int k = 0; k < factor->axes; k++) {
        int64_t column = written->columns ? written->columns[k] : k;
        int64_t index = factor->first_parameter + k;
        ik_gp_axes(hyper->expression, f)[k] = (ik_gp_axis){.column = column};
        if (k < second_count(factor))
            IK_TRY(set_shape_value(
                hyper, index + lengthscale_count(factor),
                (ik_gp_parameter){second, f, periodic ? column : -1, .in_column_units = periodic},
                written->second, k, inputs));
        if (k >= lengthscale_count(factor))
            continue;
        IK_TRY(set_shape_value(
            hyper, index,
            (ik_gp_parameter){IK_GP_LENGTHSCALE, f, column, .in_column_units = !periodic},
            written->lengthscale, k, inputs));
        if (options->lengthscale && !written->lengthscale.count) {
            hyper->values[index] =
                options->lengthscale[options->lengthscale_count == 1 ? 0 : column];
            hyper->parameters[index].given = true;
        }
    }
    return written->isotropic && factor->axes > 1 ? make_isotropic(f, written, options, hyper)
                                                  : IK_OK;
}

ik_status ik_gp_hyper_build(ik_pool *pool, const ik_gp_formula *formula,
                            const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper) {
    int64_t given = options->lengthscale_count, dims = inputs->count;
    if (options->lengthscale && given != 1 && given != dims)
        return IK_FAIL(IK_ERR_SHAPE,
                       "lengthscale has %" PRId64 " values for %" PRId64
                       " inputs: give one, or one per input",
                       given, dims);
    IK_TRY(lay_out(pool, formula, dims, hyper));
    for (int f = 0; f < formula->factor_count; f++)
        IK_TRY(build_factor(f, &formula->factors[f], options, inputs, hyper));
    int64_t noise = hyper->count - 1, first_term = noise - formula->terms.count;
    double variance = inputs->scales ? inputs->target_scale * inputs->target_scale : 1;
    for (int t = 0; t < formula->terms.count; t++) {
        double written = formula->terms.outputscales[t];
        hyper->parameters[first_term + t] =
            (ik_gp_parameter){IK_GP_OUTPUTSCALE, t, -1, .written = written != 0,
                              .given = written != 0 || options->outputscale};
        hyper->values[first_term + t] = (written != 0 ? written / variance : 1) *
                                        (options->outputscale ? *options->outputscale : 1);
    }
    hyper->parameters[noise] = (ik_gp_parameter){IK_GP_NOISE, 0, -1, .given = options->noise};
    hyper->values[noise] = options->noise ? *options->noise : default_noise;
    for (int64_t i = 0; i < hyper->count; i++)
        IK_TRY(ik_gp_check_value(hyper->parameters[i].role, hyper->values[i]));
    hyper->kernel = (ik_gp_kernel){dims, hyper->expression, hyper->lengthscale};
    ik_gp_hyper_update(hyper);
    return IK_OK;
}

ik_status ik_gp_read_hyper(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                           ik_gp_hyper *hyper) {
    ik_gp_formula formula;
    IK_TRY(ik_gp_parse_formula(pool, options->kernel, inputs, &formula));
    return ik_gp_hyper_build(pool, &formula, options, inputs, hyper);
}

static void update_factor(ik_gp_hyper *hyper, int f) {
    ik_gp_factor *factor = &hyper->expression->factors[f];
    const double *lengths = hyper->values + factor->first_parameter;
    const double *second = lengths + lengthscale_count(factor);
    bool periodic = factor->kind == IK_GP_PERIODIC;
    factor->extra = factor->kind == IK_GP_RQ       ? *second
                    : factor->kind == IK_GP_LINEAR ? *second * *second
                                                   : 0;
    for (int k = 0; k < lengthscale_count(factor); k++) {
        ik_gp_axis *axis = &ik_gp_axes(hyper->expression, f)[k];
        axis->scale =
            (factor->kind == IK_GP_RQ ? 1
                                      : ik_gp_distance_scale(periodic ? IK_GP_RBF : factor->kind)) /
            lengths[k];
        axis->frequency = periodic ? 1 / second[k] : 0;
        double *shortest = &hyper->lengthscale[axis->column];
        *shortest = fmin(*shortest, periodic ? lengths[k] * second[k] / (2 * M_PI) : lengths[k]);
    }
}

void ik_gp_hyper_update(ik_gp_hyper *hyper) {
    ik_gp_expression *expression = hyper->expression;
    for (int64_t k = 0; k < hyper->kernel.dims; k++)
        hyper->lengthscale[k] = INFINITY;
    for (int f = 0; f < expression->factor_count; f++)
        update_factor(hyper, f);
    for (int t = 0; t < expression->term_count; t++)
        expression->outputscales[t] = hyper->values[hyper->count - 1 - expression->term_count + t];
    hyper->noise = hyper->values[hyper->count - 1];
}

bool ik_gp_repeats_previous(const ik_gp_hyper *hyper, int64_t index) {
    const ik_gp_parameter *parameter = &hyper->parameters[index];
    return parameter->isotropic &&
           index > hyper->expression->factors[parameter->owner].first_parameter;
}

/* ---- Names ---- */

double ik_gp_shown_unit(const ik_gp_parameter *parameter, const ik_gp_inputs *inputs) {
    return parameter->role == IK_GP_PERIOD && inputs->scales ? inputs->scales[parameter->column]
                                                             : 1;
}

void ik_gp_label_of(const ik_gp_hyper *hyper, int64_t index, const ik_gp_inputs *inputs,
                    ik_gp_label *label) {
    const ik_gp_parameter *parameter = &hyper->parameters[index];
    const ik_gp_expression *expression = hyper->expression;
    *label = (ik_gp_label){.role = role_names[parameter->role]};
    if (parameter->column >= 0) {
        snprintf(label->numbered, sizeof label->numbered, "x%" PRId64, parameter->column);
        label->column = inputs->names ? inputs->names[parameter->column] : label->numbered;
    }
    if (parameter->role == IK_GP_OUTPUTSCALE && expression->term_count > 1)
        snprintf(label->owner, sizeof label->owner, "term_%d", parameter->owner + 1);
    if (parameter->role >= IK_GP_OUTPUTSCALE || expression->factor_count == 1)
        return;
    ik_gp_kind kind = expression->factors[parameter->owner].kind;
    int alike = 0, place = 0;
    for (int f = 0; f < expression->factor_count; f++) {
        alike += expression->factors[f].kind == kind;
        place = f == parameter->owner ? alike : place;
    }
    if (alike > 1)
        snprintf(label->owner, sizeof label->owner, "%s_%d", ik_gp_kind_name(kind), place);
    else
        snprintf(label->owner, sizeof label->owner, "%s", ik_gp_kind_name(kind));
}

/* What follows `word` and then `mark` at the start of `text`, or NULL. */
static const char *after(const char *text, const char *word, char mark) {
    size_t length = strlen(word);
    return strncmp(text, word, length) == 0 && text[length] == mark ? text + length + 1 : NULL;
}

bool ik_gp_label_matches(const ik_gp_label *label, const char *pattern) {
    const char *rest = *label->owner ? after(pattern, label->owner, '.') : NULL;
    pattern = rest ? rest : pattern;
    if (strcmp(pattern, label->role) == 0)
        return true;
    rest = label->column ? after(pattern, label->role, '[') : NULL;
    rest = rest ? after(rest, label->column, ']') : NULL;
    return rest && !*rest;
}

int ik_gp_print_label(const ik_gp_label *label, char *text, size_t capacity) {
    return snprintf(text, capacity, "%s%s%s%s%s%s", label->owner, *label->owner ? "." : "",
                    label->role, label->column ? "[" : "", label->column ? label->column : "",
                    label->column ? "]" : "");
}

ik_status ik_gp_list_hyper(ik_pool *pool, const ik_gp_hyper *hyper, const ik_gp_inputs *inputs,
                           ik_gp_hyperparameter **list) {
    ik_gp_label label;
    int64_t bytes = 0;
    for (int64_t i = 0; i < hyper->count; i++) {
        ik_gp_label_of(hyper, i, inputs, &label);
        bytes += ik_gp_print_label(&label, NULL, 0) + 1;
    }
    char *text;
    IK_TRY(IK_NEW(pool, text, bytes));
    IK_TRY(IK_NEW(pool, *list, hyper->count));
    for (int64_t i = 0, used = 0; i < hyper->count; i++) {
        ik_gp_label_of(hyper, i, inputs, &label);
        (*list)[i] = (ik_gp_hyperparameter){
            text + used, hyper->values[i] * ik_gp_shown_unit(&hyper->parameters[i], inputs)};
        used += ik_gp_print_label(&label, text + used, (size_t)(bytes - used)) + 1;
    }
    return IK_OK;
}
