/* Predicted against actual, calibration, and the inputs' relevance. */
#include "plot/parts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEVELS = 51,
    MOST_BARS = 16,
    /* Relevance costs one prediction per column and row. */
    RELEVANCE_ROWS = 400,
    RELEVANCE_PREDICTIONS = 16384
};

typedef struct relevance {
    const char *name;
    double effect;
} relevance;

/* NaN if the row was not tested, or lacks the target. */
static double mean_at(const picture *p, const forecast *predicted, int64_t row) {
    return isnan(target_at(predicted->set, row, p->target))
               ? NAN
               : predicted->means[forecast_place(predicted, row, p->target)];
}

static void draw_agreement(const picture *p, double top, const forecast *predicted) {
    const examples *set = predicted->set;
    char actual[LABEL_BYTES], guessed[LABEL_BYTES];
    snprintf(actual, sizeof actual, "actual %s", p->data->target_names[p->target]);
    snprintf(guessed, sizeof guessed, "predicted %s", p->data->target_names[p->target]);
    panel frame = {.to = p->to, 85, top, PANEL_SIDE, PANEL_SIDE, axis_for(actual)};
    int64_t rows = predicted->scores[p->target].rows, dots = rows < MOST_DOTS ? rows : MOST_DOTS;
    for (int64_t i = 0; i < set->rows; i++) {
        if (isnan(mean_at(p, predicted, i)))
            continue;
        axis_include(&frame.x, target_at(set, i, p->target));
        axis_include(&frame.x, mean_at(p, predicted, i));
    }
    axis_pad(&frame.x);
    frame.y = frame.x;
    frame.y.label = guessed;
    panel_draw(&frame, "Predicted against actual");
    panel_diagonal(&frame);
    fputs("<g " DOT_STYLE(SVG_MAIN) ">\n", p->to);
    /* Evenly through the tested rows, if they are too many. */
    for (int64_t i = 0, tested = 0; i < set->rows; i++)
        if (!isnan(mean_at(p, predicted, i)) && tested++ * dots % rows < dots)
            panel_dot(&frame, target_at(set, i, p->target), mean_at(p, predicted, i), DOT_RADIUS);
    fputs("</g>\n", p->to);
}

static void draw_calibration(const picture *p, double top, const forecast *predicted) {
    const examples *set = predicted->set;
    panel frame = {p->to,
                   460,
                   top,
                   PANEL_SIDE,
                   PANEL_SIDE,
                   {0, 100, "stated interval", .unit = "%"},
                   {0, 100, "rows inside it", .unit = "%"}};
    double stated[LEVELS], inside[LEVELS] = {0};
    for (int64_t i = 0; i < set->rows; i++) {
        if (isnan(mean_at(p, predicted, i)))
            continue;
        double least = predicted->least_levels[forecast_place(predicted, i, p->target)];
        inside[(int)fmin(ceil(least * (LEVELS - 1)), LEVELS - 1)] +=
            100 / (double)predicted->scores[p->target].rows;
    }
    for (int level = 0; level < LEVELS; level++) {
        stated[level] = 100.0 * level / (LEVELS - 1);
        inside[level] += level ? inside[level - 1] : 0;
    }
    panel_draw(&frame, "Calibration");
    panel_diagonal(&frame);
    panel_curve(&frame, stated, inside, LEVELS, SVG_MAIN);
    svg_text(p->to, frame.left + 8, frame.top + 18, "fill=\"" SVG_GREY "\"", "too wide", 40);
    svg_text(p->to, frame.left + frame.width - 8, frame.top + frame.height - 10,
             "fill=\"" SVG_GREY "\" text-anchor=\"end\"", "too narrow", 40);
}

static int predict_means(picture *p, const examples *set, double *means) {
    ik_tensor x = examples_inputs(set),
              mean = result_tensor(means, set->rows, dataset_outputs(p->data));
    return check(ik_gp_predict(
        p->model, &x,
        &(ik_gp_prediction){sizeof(ik_gp_prediction), .cancel = &stop_signal, .mean = &mean}));
}

static int by_effect(const void *a, const void *b) {
    const relevance *left = a, *right = b;
    return left->effect != right->effect ? (left->effect < right->effect ? 1 : -1)
                                         : strcmp(left->name, right->name);
}

/* How far the mean moves when a column takes another row's value. Unlike a length scale, that
 * means the same for every kernel, and takes a category's inputs together. */
static int measure_relevance(picture *p) {
    int64_t columns = ik_schema_columns(p->data->schema), most = RELEVANCE_PREDICTIONS / columns;
    int64_t width = dataset_outputs(p->data) ? dataset_outputs(p->data) : 1;
    double *before = NULL, *after = NULL;
    TRY(NEW(before, RELEVANCE_ROWS * width));
    TRY(NEW(after, RELEVANCE_ROWS * width));
    most = most < RELEVANCE_ROWS ? most : RELEVANCE_ROWS;
    TRY(NEW(p->inputs, columns));
    TRY(choose_rows(&p->data->training, most, &p->chosen));
    TRY(predict_means(p, &p->chosen, before));
    for (int64_t i = 0, rows = p->chosen.rows; i < columns; i++) {
        ik_column column = column_at(p->data->schema, i);
        TRY(choose_rows(&p->data->training, most, &p->altered));
        for (int64_t row = 0; row < rows; row++)
            memcpy(example_at(&p->altered, row) + column.first_input,
                   example_at(&p->chosen, (row + 1) % rows) + column.first_input,
                   (size_t)column.input_count * sizeof(double));
        TRY(predict_means(p, &p->altered, after));
        double squares = 0;
        for (int64_t at = 0; at < rows * width; at++)
            if (p->data->classes || at % width == p->target)
                squares += (after[at] - before[at]) * (after[at] - before[at]);
        p->inputs[i] = (relevance){column.name, sqrt(squares / (double)rows)};
    }
    qsort(p->inputs, (size_t)columns, sizeof *p->inputs, by_effect);
    return EXIT_OK;
}

static void draw_relevance(const picture *p, double top) {
    int64_t columns = ik_schema_columns(p->data->schema);
    int bars = columns < MOST_BARS ? (int)columns : MOST_BARS;
    char title[64] = "Relevance";
    if (bars < columns)
        snprintf(title, sizeof title, "Relevance: top %d of %" PRId64, bars, columns);
    double largest = p->inputs[0].effect > 1e-290 ? p->inputs[0].effect : 1;
    panel frame = {.to = p->to,
                   930,
                   top,
                   230,
                   290,
                   {0, 1.05 * largest, .label = "change in prediction when shuffled"}};
    double pitch = frame.height / bars, thickness = fmin(0.7 * pitch, 24);
    panel_draw(&frame, title);
    for (int i = 0; i < bars; i++) {
        double middle = frame.top + (i + 0.5) * pitch;
        fprintf(p->to,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"" SVG_MAIN
                "\"/>\n",
                frame.left, middle - thickness / 2,
                panel_x(&frame, p->inputs[i].effect) - frame.left, thickness);
        svg_text(p->to, frame.left - 6, middle + 4, "text-anchor=\"end\"", p->inputs[i].name, 24);
    }
}

int draw_panels(picture *p, double offset, const forecast *evidence, const char *rows) {
    char caption[256];
    const ik_gp_scores *scores = &evidence->scores[p->target];
    TRY(measure_relevance(p));
    if (p->data->classes)
        snprintf(caption, sizeof caption, "On %s: accuracy %.1f%%, and log loss %.3f.", rows,
                 100 * scores->accuracy, scores->nll);
    else
        snprintf(caption, sizeof caption, "On %s: RMSE %.4g, and the 95%% intervals cover %.1f%%.",
                 rows, scores->rmse, 100 * scores->coverage95);
    svg_text(p->to, 16, offset + 46, "fill=\"#555555\"",
             scores->rows ? caption : "No tested row has this target.", 256);
    if (scores->rows) {
        (p->data->classes ? draw_confusion : draw_agreement)(p, offset + 86, evidence);
        (p->data->classes ? draw_reliability : draw_calibration)(p, offset + 86, evidence);
    }
    draw_relevance(p, offset + 86);
    return EXIT_OK;
}
