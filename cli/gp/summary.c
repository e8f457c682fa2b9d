#include "gp/summary.h"

#include <math.h>
#include <stdio.h>

/* Past this many deviations, an input hardly changes a prediction. */
static const double negligible_lengthscale = 100;

static void print_inputs(const ik_gp_summary *summary) {
    int width = text_width("input");
    for (int64_t k = 0; k < summary->inputs; k++)
        if (text_width(summary->input_names[k]) > width)
            width = text_width(summary->input_names[k]);
    printf("\n  %-*s  %12s%s\n", width, "input", "length scale",
           summary->normalized ? "  in its units" : "");
    for (int64_t k = 0; k < summary->inputs; k++) {
        printf("  ");
        print_text(summary->input_names[k], width);
        printf("  %12.3g", summary->lengthscale[k]);
        if (summary->normalized)
            printf("  %12.3g%s", summary->lengthscale[k] * summary->input_scale[k],
                   summary->lengthscale[k] > negligible_lengthscale ? "  (little effect)" : "");
        putchar('\n');
    }
}

static void print_hyperparameters(const ik_gp_summary *summary) {
    int width = 0;
    for (int64_t i = 0; i < summary->hyperparameter_count; i++)
        if (text_width(summary->hyperparameters[i].name) > width)
            width = text_width(summary->hyperparameters[i].name);
    putchar('\n');
    for (int64_t i = 0; i < summary->hyperparameter_count - 1; i++) {
        printf("  ");
        print_text(summary->hyperparameters[i].name, width);
        printf("  %12.6g\n", summary->hyperparameters[i].value);
    }
    if (summary->normalized)
        puts("  A period is in its column's units, and the rest are z-scored.");
}

/* Categories show in their inputs' names. */
static void print_units(const ik_schema *schema) {
    ik_column column = {.size = sizeof column};
    for (int64_t i = 0; ik_schema_column(schema, i, &column) == IK_OK; i++) {
        if (column.kind != IK_CELL_DATE && column.kind != IK_CELL_TIME)
            continue;
        printf("  '");
        print_text(column.name, 0);
        puts(column.kind == IK_CELL_DATE ? "' is a date, in days." : "' is a time, in hours.");
    }
}

static json_t *columns_json(const ik_schema *schema) {
    static const char *const kinds[] = {"number", "date", "time", "category"};
    json_t *columns = json_array();
    ik_column column = {.size = sizeof column};
    int failed = 0;
    for (int64_t i = 0; ik_schema_column(schema, i, &column) == IK_OK; i++) {
        json_t *values = column.categories ? json_array() : NULL;
        for (int64_t k = 0; column.categories && k < column.category_count; k++)
            failed |= json_array_append_new(values, json_string(column.categories[k]));
        failed |= json_array_append_new(
            columns, json_pack("{s:s, s:s, s:s*, s:o*}", "name", column.name, "kind",
                               kinds[column.kind], "unit", column.unit, "categories", values));
    }
    if (failed)
        json_decref(columns);
    return failed ? NULL : columns;
}

void print_summary(const ik_gp_summary *summary, const ik_schema *schema) {
    printf("Gaussian process for '");
    print_text(summary->target_name, 0);
    printf("': %" PRId64 " rows, ", summary->rows);
    print_text(summary->kernel, 0);
    printf(" kernel, %s solver", summary->solver);
    if (summary->neighbors)
        printf(" (approximate: %d neighbours a row)", summary->neighbors);
    putchar('\n');
    (summary->is_expression ? print_hyperparameters : print_inputs)(summary);
    print_units(schema);
    printf("\n  outputscale  %-10.3g (deviation %.3g in the target's units)\n",
           summary->outputscale, sqrt(summary->outputscale) * summary->target_scale);
    printf("  noise        %-10.3g (deviation %.3g)\n", summary->noise,
           sqrt(summary->noise) * summary->target_scale);
    if (summary->noise_name) {
        printf("  known noise  from '");
        print_text(summary->noise_name, 0);
        printf("' (deviation %.3g on average)\n", sqrt(summary->mean_known_noise));
    }
    printf("  log marginal likelihood  %.2f", summary->log_marginal_likelihood);
    if (summary->standard_error > 0)
        printf(" +- %.2g", summary->standard_error);
    printf("%s\n", summary->converged ? "" : "  (not converged)");
}

json_t *summary_json(const ik_gp_summary *summary, const ik_schema *schema) {
    json_t *inputs = json_array(), *lengthscale = json_array(), *warnings = json_array();
    json_t *by_name = json_object();
    int failed = 0;
    for (int64_t i = 0; i < summary->hyperparameter_count; i++)
        failed |= json_object_set_new(by_name, summary->hyperparameters[i].name,
                                      json_real(summary->hyperparameters[i].value));
    for (int64_t k = 0; k < summary->inputs; k++)
        failed |= json_array_append_new(inputs, json_string(summary->input_names[k])) |
                  json_array_append_new(lengthscale, json_real(summary->lengthscale[k]));
    for (int64_t i = 0; i < summary->warning_count; i++)
        failed |= json_array_append_new(warnings, json_string(summary->warnings[i]));
    json_t *result = json_pack(
        "{s:I, s:o, s:s, s:s, s:s, s:b, s:o, s:f, s:f, s:f, s:f, s:b, s:o}", "rows",
        (json_int_t)summary->rows, "inputs", inputs, "target", summary->target_name, "kernel",
        summary->kernel, "solver", summary->solver, "normalized", summary->normalized,
        "lengthscale", lengthscale, "outputscale", summary->outputscale, "noise", summary->noise,
        "log_marginal_likelihood", summary->log_marginal_likelihood, "stderr",
        summary->standard_error, "converged", summary->converged, "warnings", warnings);
    failed |= json_object_set_new(result, "hyperparameters", by_name);
    failed |= json_object_set_new(result, "columns", columns_json(schema));
    failed |= json_object_set_new(result, "approximate", json_boolean(summary->neighbors));
    if (summary->neighbors)
        failed |= json_object_set_new(result, "neighbors", json_integer(summary->neighbors));
    if (summary->noise_name)
        failed |= json_object_set_new(result, "noise_column", json_string(summary->noise_name));
    if (!failed)
        return result;
    json_decref(result);
    return NULL;
}
