#include "gp/data/outcomes.h"

#include <math.h>

void expect_targets(dataset *data, const char *transform, const char *likelihood) {
    data->positive = is_word(transform, "log") || is_word(transform, "boxcox");
    data->counts = is_word(likelihood, "poisson");
}

static ik_column last_outcome(const dataset *data) {
    return column_at(data->outcomes, ik_schema_columns(data->outcomes) - 1);
}

static void note_target(dataset *data) {
    ik_column column = last_outcome(data);
    data->target_names[data->target_count++] = column.name;
    data->classes = column.categories;
    data->class_count = column.category_count;
}

int add_target(dataset *data, const char *name, const char *const *classes, int64_t class_count) {
    TRY(check(ik_schema_add(data->outcomes,
                            &(ik_column){sizeof(ik_column), name,
                                         classes ? IK_CELL_CATEGORY : IK_CELL_NUMBER,
                                         .categories = classes, .category_count = class_count})));
    note_target(data);
    return EXIT_OK;
}

static bool is_textual(const table_file *in, const char *cell) {
    ik_cell_kind kind = ik_cell_classify_with(cell, in->flags->missing);
    return kind != IK_CELL_NUMBER && kind != IK_CELL_MISSING;
}

static int refuse_textual(const table_file *in, int64_t source, outcome_kind kind) {
    static const char *const reasons[] = {
        [OUTCOME_NUMBER] = ", as a target must be here: classes are one target, with no transform, "
                           "other likelihood or known noise",
        [OUTCOME_NUMBER_OR_CLASS] = " or one of a few classes, as a target must be; choose the "
                                    "target with --target",
        [OUTCOME_NOISE] = ""};
    int64_t row = 0;
    while (row + 1 < in->count && !is_textual(in, table_cell(in, row, source)))
        row++;
    return table_refuse(in, row, source, "'%.60s' is not a number%s", table_cell(in, row, source),
                        reasons[kind]);
}

static int take_classes(dataset *data, ik_column column, const table_file *in) {
    if (column.category_count < 2)
        return BAD_INPUT("%s: '%s' has only one class, '%.60s', and a classifier needs two",
                         in->info.name, column.name, column.categories[0]);
    if (column.category_count > IK_GP_MAX_OUTPUTS)
        return BAD_INPUT("%s: '%s' has %" PRId64 " classes, and the limit is %d", in->info.name,
                         column.name, column.category_count, IK_GP_MAX_OUTPUTS);
    note_target(data);
    return EXIT_OK;
}

int infer_outcome(dataset *data, const bound_columns *bound, int64_t index, int64_t count,
                  const table_file *in, outcome_kind kind) {
    int64_t source = bound->at[index].source, texts = 0, numbers = 0;
    ik_status status = ik_schema_infer(
        data->outcomes, in->info.names[source], bound->cells, count, &bound->at[index].notation,
        kind == OUTCOME_CLASS ? IK_INFER_CATEGORY : IK_INFER_MERGE_CASE);
    if (status == IK_ERR_MEMORY)
        return check(status);
    ik_column column = status == IK_OK ? last_outcome(data) : (ik_column){0};
    if (status == IK_OK && column.kind == IK_CELL_NUMBER) {
        if (kind == OUTCOME_NOISE)
            data->noise_name = column.name;
        else
            note_target(data);
        return EXIT_OK;
    }
    for (int64_t i = 0; i < count; i++) {
        texts += is_textual(in, bound->cells[i]);
        numbers += ik_cell_classify_with(bound->cells[i], in->flags->missing) == IK_CELL_NUMBER;
    }
    /* Numbers among the words may be measurements beside notes, such as "<5". */
    if (column.categories &&
        (kind == OUTCOME_CLASS || (kind == OUTCOME_NUMBER_OR_CLASS && !numbers)))
        return take_classes(data, column, in);
    if (texts && kind != OUTCOME_CLASS)
        return refuse_textual(in, source, kind);
    if (status == IK_OK)
        return BAD_INPUT("%s: the numbers in '%s' have different units", in->info.name,
                         column.name);
    return BAD_INPUT("%s: %s", in->info.name, ik_last_error());
}

static int encode_class(const dataset *data, const bound_columns *bound, int64_t first,
                        const table_file *in, int64_t row, double *value) {
    double marks[IK_GP_MAX_OUTPUTS] = {0};
    int64_t source = bound->at[first].source, found = 0;
    TRY(encode_row(bound, first, data->outcomes, in, row, marks, NULL));
    while (found < data->class_count && marks[found] == 0)
        found++;
    if (found == data->class_count)
        return table_refuse(in, row, source, "the class '%.60s' was not seen in the fit",
                            table_cell(in, row, source));
    *value = isnan(marks[found]) ? NAN : (double)found;
    return EXIT_OK;
}

int encode_outcomes(const dataset *data, const bound_columns *bound, int64_t first,
                    const table_file *in, int64_t row, double *values) {
    if (data->classes)
        return encode_class(data, bound, first, in, row, values);
    TRY(encode_row(bound, first, data->outcomes, in, row, values, NULL));
    for (int64_t j = 0; j < data->target_count; j++) {
        int64_t source = bound->at[first + j].source;
        if (data->positive && values[j] <= 0)
            return table_refuse(in, row, source, "%.15g is not positive, as a transform needs%s",
                                values[j],
                                values[j] == 0 ? "; for counts, give --likelihood poisson" : "");
        if (data->counts && (values[j] < 0 || values[j] > floor(values[j])))
            return table_refuse(in, row, source,
                                "%.15g is not a count, as the poisson likelihood needs", values[j]);
    }
    return check_variance(bound, first + data->target_count, in, row, values[data->target_count]);
}
