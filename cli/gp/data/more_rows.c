/* Reading more rows for a model, by its own columns. */
#include "gp/data/loaded.h"

static int bind_more(dataset *data, loaded *table, const ik_gp_summary *summary,
                     const char *noise_name) {
    bool classes = is_word(summary->outputs, "classes");
    int64_t targets = summary->outputs && !classes ? summary->output_count : 1, source = 0;
    int64_t first = ik_schema_columns(data->schema);
    TRY(bind_schema(&table->bound, &table->in, data->schema, summary->input_used));
    for (int64_t j = 0; j < targets + (noise_name != NULL); j++) {
        const char *name = j == targets                   ? noise_name
                           : summary->outputs && !classes ? summary->output_names[j]
                                                          : summary->target_name;
        TRY(table_find(&table->in, &name, 1, &source));
        TRY(bind_column(&table->bound, source));
        table->bound.at[first + j].categorical = classes;
    }
    table->modelled = table->bound.count;
    TRY(read_rows(table));
    TRY(settle_notations(&table->bound, &table->in));
    if (classes)
        return add_target(data, summary->target_name, summary->output_names, summary->output_count);
    for (int64_t j = 0; first + j < table->modelled; j++) {
        source = table->bound.at[first + j].source;
        TRY(gather_cells(&table->bound, first + j, &table->in));
        TRY(j < targets && !has_values(&table->in, source)
                ? add_target(data, table->in.info.names[source], NULL, 0)
                : infer_outcome(data, &table->bound, first + j, table->in.count, &table->in,
                                j < targets ? OUTCOME_NUMBER : OUTCOME_NOISE));
    }
    return EXIT_OK;
}

static int load_more(dataset *data, loaded *table, const dataset_flags *flags,
                     const ik_gp_model *model) {
    ik_gp_summary summary = {.size = sizeof summary};
    ik_column column = {.size = sizeof column};
    TRY(check(ik_gp_describe(model, &summary)));
    TRY(check(ik_schema_new(&data->schema)));
    TRY(check(ik_schema_new(&data->outcomes)));
    for (int64_t i = 0; ik_schema_column(ik_gp_schema(model), i, &column) == IK_OK; i++)
        TRY(check(ik_schema_add(data->schema, &column)));
    expect_targets(data, summary.transform, summary.likelihood);
    ik_table_options options = {.find_totals = true, .expected = column_at(data->schema, 0).name};
    TRY(table_open(&table->in, flags->data, &flags->table, options));
    TRY(table_check_sheet(&table->in));
    TRY(bind_more(data, table, &summary,
                  flags->noise_column ? flags->noise_column : summary.noise_name));
    TRY(encode_rows(data, table, &data->training));
    TRY(look_for_markers(data, table, &data->training));
    table_explain(&table->in);
    TRY(report_missing(table, &data->training));
    return pick_rows(&data->training, NULL, data->training.rows, &data->training);
}

int dataset_load_more(dataset *data, const dataset_flags *flags, const ik_gp_model *model) {
    loaded table = {0};
    int status = load_more(data, &table, flags, model);
    loaded_free(&table);
    return status;
}
