#include "gp/data/loaded.h"

#include <math.h>
#include <string.h>

void loaded_free(loaded *table) {
    table_close(&table->in);
    bound_columns_free(&table->bound);
    ik_schema_free(table->key);
}

int read_rows(loaded *table) {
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

int encode_rows(const dataset *data, loaded *table, examples *set) {
    int64_t first_outcome = ik_schema_columns(data->schema),
            inputs = ik_schema_inputs(data->schema);
    const table_file *in = &table->in;
    *set = (examples){set->values, table->in.count, inputs, 0, data->target_count - 1};
    TRY(resize(&set->values, (size_t)set->rows, (size_t)example_width(set) * sizeof(double)));
    for (int64_t row = 0; row < set->rows && !stop_signal; row++) {
        double *values = example_at(set, row);
        memset(values, 0, (size_t)example_width(set) * sizeof *values);
        if (!table->incomplete[row]) {
            TRY(encode_row(&table->bound, 0, data->schema, in, row, values, NULL));
            TRY(encode_outcomes(data, &table->bound, first_outcome, in, row, values + inputs));
            TRY(encode_row(&table->bound, table->modelled, table->key, in, row,
                           values + example_place(set, EXAMPLE_KEY), NULL));
            table->incomplete[row] = is_incomplete(set, row);
        } else {
            for (int64_t k = 0; k < inputs + data->target_count; k++)
                values[k] = NAN;
        }
        set->dropped += table->incomplete[row];
    }
    return stop_signal ? EXIT_FAILED : EXIT_OK;
}

int look_for_markers(const dataset *data, const loaded *table, const examples *set) {
    const table_file *in = &table->in;
    int64_t inputs = ik_schema_columns(data->schema);
    for (int64_t i = 0; i < inputs + data->target_count; i++) {
        ik_column column = i < inputs ? column_at(data->schema, i)
                                      : (ik_column){.first_input = set->inputs + i - inputs};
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

int report_missing(const loaded *table, const examples *set) {
    int64_t worst = 0, most = 0, first = 0;
    if (!set->dropped)
        return EXIT_OK;
    while (!table->incomplete[first])
        first++;
    for (int64_t i = 0; i < table->bound.count; i++) {
        int64_t missing = 0, source = table->bound.at[i].source;
        for (int64_t row = first; source >= 0 && row < table->in.count; row++)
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
