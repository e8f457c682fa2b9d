#include "gp/summary.h"

#include <math.h>
#include <stdio.h>

/* Past this many deviations, an input hardly changes a prediction. */
static const double negligible_lengthscale = 100;

/* Gains of the log likelihood, for each row and in all, that make the log transform worth a try. */
static const double clear_gain_per_row = 0.1, clear_gain = 8;

ik_gp_summary summary_of(const ik_gp_model *model) {
    ik_gp_summary summary = {.size = sizeof summary};
    ik_gp_describe(model, &summary);
    return summary;
}

double log_transform_gain(ik_gp_model *model) {
    double gain = 0;
    ik_gp_log_transform_gain(model, &gain);
    return gain > clear_gain_per_row && gain * (double)summary_of(model).rows > clear_gain ? gain
                                                                                           : 0;
}

static double correlation(const ik_gp_summary *summary, int64_t a, int64_t b) {
    const double *between = summary->output_covariance;
    int64_t t = summary->output_count;
    return between[a * t + b] / sqrt(between[a * t + a] * between[b * t + b] + 1e-300);
}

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

static void print_quoted(const char *const *names, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        printf(j ? ", '" : "'");
        print_text(names[j], 0);
        putchar('\'');
    }
}

static void print_correlations(const ik_gp_summary *summary) {
    int width = text_width("target");
    for (int64_t j = 0; j < summary->output_count; j++)
        if (text_width(summary->output_names[j]) > width)
            width = text_width(summary->output_names[j]);
    printf("\n  %-*s   deviation     of noise  correlations\n", width, "target");
    for (int64_t a = 0, t = summary->output_count; a < t; a++) {
        printf("  ");
        print_text(summary->output_names[a], width);
        printf("  %10.3g   %10.3g ", sqrt(summary->output_covariance[a * t + a]),
               sqrt(summary->output_noise[a]));
        for (int64_t b = 0; b <= a; b++)
            printf(" %6.3f", correlation(summary, a, b));
        putchar('\n');
    }
}

static void print_variances(const ik_gp_summary *summary) {
    const char *kind = summary->likelihood;
    double noise = sqrt(summary->noise) * summary->target_scale;
    printf("\n  outputscale  %-10.3g (deviation %.3g %s)\n", summary->outputscale,
           sqrt(summary->outputscale) * summary->target_scale,
           is_word(kind, "categorical")          ? "in the log odds"
           : is_word(kind, "poisson")            ? "in the rate's logarithm"
           : is_word(summary->transform, "none") ? "in the target's units"
                                                 : "after the transform");
    if (is_word(kind, "poisson"))
        printf(
            "  noise        %-10.3g (overdispersion: a count's variance is rate + %.2g rate^2)\n",
            summary->noise, expm1(summary->noise));
    else if (is_word(kind, "student_t"))
        printf("  noise        %-10.3g (scale %.3g, with %g degrees of freedom)\n", summary->noise,
               noise, summary->freedom);
    else if (!is_word(kind, "categorical"))
        printf("  noise        %-10.3g (deviation %.3g%s)\n", summary->noise, noise,
               is_word(kind, "heteroscedastic") ? " at a typical row" : "");
    if (is_word(summary->transform, "boxcox"))
        printf("  Box-Cox exponent  %.2f\n", summary->exponent);
}

static void print_heading(const ik_gp_summary *summary) {
    bool classes = is_word(summary->outputs, "classes");
    printf("Gaussian process for ");
    if (summary->outputs && !classes)
        print_quoted(summary->output_names, summary->output_count);
    else
        print_quoted(&summary->target_name, 1);
    if (summary->outputs)
        printf(classes ? " (%" PRId64 " classes)" : " (%" PRId64 " %s targets)",
               summary->output_count, summary->outputs);
    printf(": %" PRId64 " rows, ", summary->rows);
    if (!is_word(summary->transform, "none"))
        printf("%s transform, ", summary->transform);
    if (!is_word(summary->likelihood, "gaussian") && !classes)
        printf("%s likelihood, ", summary->likelihood);
    print_text(summary->kernel, 0);
    printf(" kernel, %s solver", summary->solver);
    if (summary->neighbors)
        printf(" (approximate: %d neighbours a row)", summary->neighbors);
    putchar('\n');
}

static void print_fit(ik_gp_model *model) {
    const ik_gp_summary described = summary_of(model), *summary = &described;
    double gain = log_transform_gain(model);
    (summary->is_expression ? print_hyperparameters : print_inputs)(summary);
    print_units(ik_gp_schema(model));
    (summary->output_covariance ? print_correlations : print_variances)(summary);
    if (summary->noise_name) {
        printf("  known noise  from '");
        print_text(summary->noise_name, 0);
        printf("' (deviation %.3g on average)\n", sqrt(summary->mean_known_noise));
    }
    printf("  log marginal likelihood  %.2f", summary->log_marginal_likelihood);
    if (summary->standard_error > 0)
        printf(" +- %.2g", summary->standard_error);
    printf("%s\n", summary->converged ? "" : "  (not converged)");
    if (gain > 0)
        printf(
            "  The target's logarithm would fit far better, by %.2f a row: try --transform log.\n",
            gain);
}

void print_summary(ik_gp_model *model) {
    ik_gp_summary summary = summary_of(model);
    print_heading(&summary);
    if (!summary.part_count)
        print_fit(model);
    for (int64_t j = 0; j < summary.part_count; j++) {
        ik_gp_summary part = summary_of(ik_gp_part(model, j));
        printf("\nFor ");
        print_quoted(&part.target_name, 1);
        if (is_word(summary.outputs, "classes"))
            puts(" against the rest:");
        else
            printf(", from %" PRId64 " rows:\n", part.rows);
        print_fit(ik_gp_part(model, j));
    }
}
