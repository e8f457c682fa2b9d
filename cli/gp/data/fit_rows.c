/* Reading the rows that a fit trains and tests on. */
#include "gp/data/holdout.h"
#include "gp/data/loaded.h"

#include <stdlib.h>
#include <string.h>

static int infer_column(dataset *data, loaded *table, int64_t index) {
    int64_t source = table->bound.at[index].source, count = 0;
    column_role its_role = table->roles[source];
    TRY(gather_cells(&table->bound, index, &table->in));
    for (int64_t row = 0; row < table->in.count; row++)
        if (!table->incomplete[row])
            table->bound.cells[count++] = table->bound.cells[row];
    if (its_role > ROLE_CATEGORICAL)
        return infer_outcome(data, &table->bound, index, count, &table->in,
                             its_role == ROLE_NOISE ? OUTCOME_NOISE : table->target_kind);
    ik_inference how = its_role == ROLE_CATEGORICAL ? IK_INFER_CATEGORY : IK_INFER_MERGE_CASE;
    ik_status status =
        ik_schema_infer(data->schema, table->in.info.names[source], table->bound.cells, count,
                        &table->bound.at[index].notation, how);
    if (status == IK_ERR_VALUE && strstr(ik_last_error(), "' is ambiguous: "))
        return BAD_INPUT("%s: %s; give --first-year", table->in.info.name, ik_last_error());
    if (status == IK_ERR_VALUE)
        return BAD_INPUT("%s: %s; leave it out with --ignore, or insist with --categorical",
                         table->in.info.name, ik_last_error());
    return check(status);
}

/* From the rows that are not known to be incomplete. */
static int infer_schemas(dataset *data, loaded *table) {
    ik_schema_free(data->schema);
    ik_schema_free(data->outcomes);
    data->schema = data->outcomes = NULL;
    data->target_count = 0;
    TRY(check(ik_schema_new(&data->schema)));
    TRY(check(ik_schema_new(&data->outcomes)));
    table->bound.inferred = data->schema;
    for (int64_t i = 0; i < table->modelled; i++)
        TRY(stop_signal ? EXIT_FAILED : infer_column(data, table, i));
    return EXIT_OK;
}

static bool is_spelled(const char *cell, const char *value) {
    const char *found = strstr(cell, value);
    return found && found[strlen(value)] != '.';
}

/* Genotypes such as Aa and AA differ in case alone, so a merge must not pass in silence. */
static void report_merged_case(const dataset *data, const loaded *table, const examples *set) {
    ik_column column = {.size = sizeof column};
    for (int64_t i = 0; ik_schema_column(data->schema, i, &column) == IK_OK; i++)
        for (int64_t row = 0; column.categories && row < set->rows; row++) {
            const double *inputs = example_at(set, row) + column.first_input;
            const char *cell = table_cell(&table->in, row, table->bound.at[i].source);
            int64_t k = 0;
            while (k + 1 < column.category_count && inputs[k] != 1)
                k++;
            if (table->incomplete[row] || is_spelled(cell, column.categories[k]))
                continue;
            WARN("%s: in '%s', '%.60s' is taken as '%.60s'; if they differ, give --categorical",
                 table->in.info.name, column.name, cell, column.categories[k]);
            break;
        }
}

static void report_constants(const dataset *data, const loaded *table) {
    ik_column column = {.size = sizeof column};
    for (int64_t i = 0; ik_schema_column(data->schema, i, &column) == IK_OK; i++)
        if (column.category_count == 1 && !table->in.flags->quiet)
            NOTE("%s: '%s' is '%.60s' in every row, so it predicts nothing; --ignore leaves it out",
                 table->in.info.name, column.name, column.categories[0]);
}

/* The key is read apart from the inputs, since it need not be one, or may be one as a category. */
static int infer_key(loaded *table) {
    int64_t index = table->bound.count - 1, source = table->bound.at[index].source;
    TRY(gather_cells(&table->bound, index, &table->in));
    TRY(check(ik_schema_new(&table->key)));
    ik_status status =
        ik_schema_infer(table->key, table->in.info.names[source], table->bound.cells,
                        table->in.count, &table->bound.at[index].notation, IK_INFER_KIND);
    if (status == IK_ERR_VALUE && strstr(ik_last_error(), "' is ambiguous: "))
        return BAD_INPUT("%s: %s; give --first-year", table->in.info.name, ik_last_error());
    if (status != IK_ERR_VALUE)
        TRY(check(status));
    if (status == IK_OK && column_at(table->key, 0).kind != IK_CELL_CATEGORY)
        return EXIT_OK;
    return BAD_INPUT(
        "%s: --ordered-by needs a column of numbers, dates or times, which '%s' is not",
        table->in.info.name, table->in.info.names[source]);
}

/* Names each row's first value that came out as no category at all. */
static void tally_unlisted(dataset *data, const loaded *table) {
    for (int64_t row = 0; row < data->test.rows; row++) {
        ik_column column = {.size = sizeof column};
        bool listed = !table->incomplete[row];
        for (int64_t i = 0; listed && ik_schema_column(data->schema, i, &column) == IK_OK; i++) {
            listed = !column.categories;
            for (int64_t k = 0; k < column.category_count; k++)
                listed = listed || example_at(&data->test, row)[column.first_input + k] == 1;
            if (!listed)
                unseen_add(&data->unlisted, column.name,
                           table_cell(&table->in, row, table->bound.at[i].source));
        }
    }
}

static int choose_target_kind(loaded *table, const dataset_flags *flags) {
    int64_t targets = 0;
    for (int64_t i = 0; i < table->in.info.columns; i++)
        targets += table->roles[i] == ROLE_TARGET;
    bool alone = targets == 1 && !flags->noise_column && !flags->transform;
    bool classes = is_word(flags->likelihood, "categorical");
    if (classes && !alone)
        return BAD_INPUT(
            "--likelihood categorical takes one target, with no transform or noise column");
    table->target_kind = classes                       ? OUTCOME_CLASS
                         : alone && !flags->likelihood ? OUTCOME_NUMBER_OR_CLASS
                                                       : OUTCOME_NUMBER;
    return EXIT_OK;
}

static int load_training(dataset *data, loaded *table, const dataset_flags *flags) {
    examples *set = &data->training;
    ik_table_options options = {.find_totals = true, .expected = flags->target};
    TRY(table_open(&table->in, flags->data, &flags->table, options));
    TRY(table_check_sheet(&table->in));
    int64_t key = 0, *ranks = NULL;
    TRY(NEW(table->roles, table->in.info.columns));
    TRY(NEW(ranks, table->in.info.columns));
    TRY(assign_roles(&table->in, flags, table->roles, ranks));
    TRY(choose_target_kind(table, flags));
    if (data->ordered)
        TRY(table_find(&table->in, &flags->ordered_by, 1, &key));
    TRY(read_rows(table));
    TRY(bind_roles(&table->in, table->roles, ranks, &table->bound));
    table->modelled = table->bound.count;
    table->bound.at[table->modelled - 1].categorical = table->target_kind == OUTCOME_CLASS;
    if (data->ordered)
        TRY(bind_column(&table->bound, key));
    TRY(settle_notations(&table->bound, &table->in));
    if (data->ordered)
        TRY(infer_key(table));
    TRY(infer_schemas(data, table));
    TRY(encode_rows(data, table, set));
    TRY(look_for_markers(data, table, set));
    table_explain(&table->in);
    TRY(report_missing(table, set));
    /* A value that only incomplete rows have is not one that the model has seen. */
    if (set->dropped && (data->classes || set->inputs > ik_schema_columns(data->schema))) {
        TRY(infer_schemas(data, table));
        TRY(encode_rows(data, table, set));
    }
    report_merged_case(data, table, set);
    report_constants(data, table);
    return EXIT_OK;
}

/* Without a header, its columns stand where the training table's do. */
static int load_test(dataset *data, loaded *table, const loaded *training,
                     const dataset_flags *flags) {
    ik_table_options options = {.find_totals = true, .expected = data->target_names[0]};
    TRY(table_open(&table->in, flags->test, &flags->table, options));
    table->bound.allow_unseen = data->allow_unseen;
    if (!table->in.info.header && table->in.info.columns == training->in.info.columns) {
        for (int64_t i = 0, inputs = ik_schema_columns(data->schema); i < training->modelled; i++)
            TRY(bind_known(&table->bound, training->bound.at[i].source,
                           i < inputs ? data->schema : data->outcomes,
                           i < inputs ? i : i - inputs));
    } else {
        TRY(bind_schema(&table->bound, &table->in, data->schema, NULL));
        TRY(bind_schema(&table->bound, &table->in, data->outcomes, NULL));
    }
    TRY(read_rows(table));
    TRY(settle_notations(&table->bound, &table->in));
    TRY(encode_rows(data, table, &data->test));
    TRY(look_for_markers(data, table, &data->test));
    table_explain(&table->in);
    TRY(report_missing(table, &data->test));
    tally_unlisted(data, table);
    return pick_rows(&data->test, NULL, data->test.rows, &data->test);
}

int dataset_load(dataset *data, const dataset_flags *flags, uint64_t seed) {
    double fraction = 0;
    if (flags->holdout)
        TRY(parse_number("--holdout", flags->holdout, &fraction));
    if (flags->holdout && !(fraction > 0 && fraction < 1))
        return BAD_INPUT("--holdout is %s, but must lie between 0 and 1", flags->holdout);
    if (flags->holdout && flags->test)
        return BAD_INPUT("give --test or --holdout, not both");
    TRY(parse_unknown(flags->unknown, &data->allow_unseen));
    data->ordered = flags->ordered_by != NULL;
    expect_targets(data, flags->transform, flags->likelihood);
    loaded training = {0}, test = {0};
    int status = load_training(data, &training, flags);
    if (status == EXIT_OK)
        status = flags->holdout
                     ? hold_out(&data->training, data->ordered, fraction, seed, &data->test)
                     : pick_rows(&data->training, NULL, data->training.rows, &data->training);
    if (status == EXIT_OK && data->ordered)
        status = count_distinct_keys(&data->training, &data->distinct_keys);
    if (status == EXIT_OK && flags->test)
        status = load_test(data, &test, &training, flags);
    loaded_free(&training);
    loaded_free(&test);
    return status;
}

void dataset_free(dataset *data) {
    ik_schema_free(data->schema);
    ik_schema_free(data->outcomes);
    free(data->training.values);
    free(data->test.values);
}
