#include "gp/data/dataset.h"

#include "gp/data/holdout.h"
#include "gp/data/roles.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One table, as text. */
typedef struct loaded {
    table_file in;
    column_role *roles;
    bound_columns bound; /* the inputs, the outcomes, and last any key */
    int64_t modelled;    /* how many of those are not the key */
    ik_schema *key;      /* of --ordered-by, or none */
    bool *incomplete;    /* per row */
} loaded;

static void loaded_free(loaded *table) {
    table_close(&table->in);
    bound_columns_free(&table->bound);
    ik_schema_free(table->key);
}

static int read_rows(loaded *table) {
    table_file *in = &table->in;
    TRY(table_read(in, (int64_t)IK_GP_MAX_ROWS + 1, INT64_MAX));
    if (in->count > IK_GP_MAX_ROWS)
        return BAD_INPUT("%s passes the limit of %d rows", in->info.name, IK_GP_MAX_ROWS);
    in->first = in->info.first_kept;
    in->count = in->info.kept;
    if (!in->count)
        return BAD_INPUT("%s has a header but no rows", in->info.name);
    return NEW(table->incomplete, in->count);
}

static bool is_textual(const loaded *table, const char *cell) {
    ik_cell_kind kind = ik_cell_classify_with(cell, table->in.flags->missing);
    return kind != IK_CELL_NUMBER && kind != IK_CELL_MISSING;
}

static int refuse_textual(const loaded *table, int64_t source) {
    int64_t row = 0;
    while (row + 1 < table->in.count && !is_textual(table, table_cell(&table->in, row, source)))
        row++;
    return table_refuse(&table->in, row, source, "'%.60s' is not a number%s",
                        table_cell(&table->in, row, source),
                        table->roles[source] == ROLE_TARGET
                            ? ", as a target must be; choose the target with --target"
                            : "");
}

static int infer_column(dataset *data, loaded *table, int64_t index) {
    int64_t source = table->bound.at[index].source, count = 0;
    column_role its_role = table->roles[source];
    bool input = its_role <= ROLE_CATEGORICAL, any = false;
    TRY(gather_cells(&table->bound, index, &table->in));
    for (int64_t row = 0; row < table->in.count; row++)
        if (!table->incomplete[row])
            table->bound.cells[count++] = table->bound.cells[row];
    ik_schema *schema = input ? data->schema : data->outcomes;
    ik_inference how = its_role == ROLE_CATEGORICAL ? IK_INFER_CATEGORY : IK_INFER_MERGE_CASE;
    ik_status status = ik_schema_infer(schema, table->in.info.names[source], table->bound.cells,
                                       count, &table->bound.at[index].notation, how);
    if (input && status == IK_ERR_VALUE && strstr(ik_last_error(), "' is ambiguous: "))
        return BAD_INPUT("%s: %s; give --first-year", table->in.info.name, ik_last_error());
    if (input && status == IK_ERR_VALUE)
        return BAD_INPUT("%s: %s; leave it out with --ignore, or insist with --categorical",
                         table->in.info.name, ik_last_error());
    if (input || status == IK_ERR_MEMORY)
        return check(status);
    ik_column column =
        status == IK_OK ? column_at(schema, ik_schema_columns(schema) - 1) : (ik_column){0};
    data->target_name = its_role == ROLE_TARGET ? column.name : data->target_name;
    data->noise_name = its_role == ROLE_NOISE ? column.name : data->noise_name;
    if (status == IK_OK && column.kind == IK_CELL_NUMBER)
        return EXIT_OK;
    for (int64_t i = 0; i < count; i++)
        any = any || is_textual(table, table->bound.cells[i]);
    if (any)
        return refuse_textual(table, source);
    if (status == IK_OK)
        return BAD_INPUT("%s: the numbers in '%s' have different units", table->in.info.name,
                         column.name);
    return BAD_INPUT("%s: %s", table->in.info.name, ik_last_error());
}

/* From the rows that are not known to be incomplete. */
static int infer_schemas(dataset *data, loaded *table) {
    ik_schema_free(data->schema);
    ik_schema_free(data->outcomes);
    data->schema = data->outcomes = NULL;
    TRY(check(ik_schema_new(&data->schema)));
    TRY(check(ik_schema_new(&data->outcomes)));
    table->bound.inferred = data->schema;
    for (int64_t i = 0; i < table->modelled; i++)
        TRY(stop_signal ? EXIT_FAILED : infer_column(data, table, i));
    return EXIT_OK;
}

/* Every row keeps its place, and the incomplete ones are marked. */
static int encode_rows(const dataset *data, loaded *table, examples *set) {
    int64_t first_outcome = ik_schema_columns(data->schema),
            inputs = ik_schema_inputs(data->schema);
    const table_file *in = &table->in;
    *set = (examples){set->values, table->in.count, inputs, 0};
    TRY(resize(&set->values, (size_t)set->rows, (size_t)example_width(set) * sizeof(double)));
    for (int64_t row = 0; row < set->rows && !stop_signal; row++) {
        double *values = example_at(set, row);
        values[inputs + EXAMPLE_NOISE] = values[inputs + EXAMPLE_KEY] = 0;
        if (!table->incomplete[row]) {
            TRY(encode_row(&table->bound, 0, data->schema, in, row, values, NULL));
            TRY(encode_row(&table->bound, first_outcome, data->outcomes, in, row, values + inputs,
                           NULL));
            TRY(check_variance(&table->bound, first_outcome + EXAMPLE_NOISE, in, row,
                               values[inputs + EXAMPLE_NOISE]));
            TRY(encode_row(&table->bound, table->modelled, table->key, in, row,
                           values + inputs + EXAMPLE_KEY, NULL));
            table->incomplete[row] = has_missing(values, example_width(set));
        } else {
            for (int64_t k = 0; k <= inputs; k++)
                values[k] = NAN;
        }
        set->dropped += table->incomplete[row];
    }
    return stop_signal ? EXIT_FAILED : EXIT_OK;
}

/* With --missing the user has spoken, so what is left of them only gets a warning. */
static int look_for_markers(const dataset *data, const loaded *table, const examples *set) {
    const table_file *in = &table->in;
    int64_t inputs = ik_schema_columns(data->schema);
    for (int64_t i = 0; i <= inputs; i++) {
        ik_column column = i < inputs ? column_at(data->schema, i)
                                      : (ik_column){.first_input = set->inputs + EXAMPLE_TARGET};
        const double *values = set->values + column.first_input;
        double marker = column.kind == IK_CELL_NUMBER
                            ? ik_find_missing_marker(values, set->rows, example_width(set))
                            : 0;
        int64_t row = 0, source = table->bound.at[i].source;
        while (marker != 0 && values[row * example_width(set)] != marker)
            row++;
        if (marker != 0 && !in->flags->missing)
            return table_refuse(
                in, row, source,
                "%.10g stands far from the column's other values; if it marks a missing cell, give "
                "--missing %.10g, and if not, --missing ''",
                marker, marker);
        if (marker != 0 && *in->flags->missing)
            WARN("%s: in '%s', %.10g stands far from the other values, and is not in --missing",
                 in->info.name, in->info.names[source], marker);
    }
    return EXIT_OK;
}

static int report_missing(const loaded *table, const examples *set) {
    int64_t worst = 0, most = 0, first = 0;
    if (!set->dropped)
        return EXIT_OK;
    while (!table->incomplete[first])
        first++;
    for (int64_t i = 0; i < table->bound.count; i++) {
        int64_t missing = 0, source = table->bound.at[i].source;
        for (int64_t row = first; row < table->in.count; row++)
            missing += table->incomplete[row] &&
                       ik_cell_classify_with(table_cell(&table->in, row, source),
                                             table->in.flags->missing) == IK_CELL_MISSING;
        worst = missing > most ? source : worst;
        most = missing > most ? missing : most;
    }
    if (set->dropped == set->rows)
        return BAD_INPUT("%s: every row has a missing cell; '%s' lacks the most, %" PRId64,
                         table->in.info.name, table->in.info.names[worst], most);
    WARN("%s: %" PRId64 " of %" PRId64
         " rows %s missing cells and %s left out (the first at line %" PRId64
         "; '%s' lacks the most, %" PRId64 ")",
         table->in.info.name, set->dropped, set->rows, set->dropped == 1 ? "has" : "have",
         set->dropped == 1 ? "is" : "are", table_line(&table->in, first),
         table->in.info.names[worst], most);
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

static int load_training(dataset *data, loaded *table, const dataset_flags *flags) {
    examples *set = &data->training;
    ik_table_options options = {.find_totals = true, .expected = flags->target};
    TRY(table_open(&table->in, flags->data, &flags->table, options));
    TRY(table_check_sheet(&table->in));
    int64_t key = 0, *ranks = NULL;
    TRY(NEW(table->roles, table->in.info.columns));
    TRY(NEW(ranks, table->in.info.columns));
    TRY(assign_roles(&table->in, flags, table->roles, ranks));
    if (data->ordered)
        TRY(table_find(&table->in, &flags->ordered_by, 1, &key));
    TRY(read_rows(table));
    TRY(bind_roles(&table->in, table->roles, ranks, &table->bound));
    table->modelled = table->bound.count;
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
    if (set->dropped && set->inputs > ik_schema_columns(data->schema)) {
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
    ik_table_options options = {.find_totals = true, .expected = data->target_name};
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
