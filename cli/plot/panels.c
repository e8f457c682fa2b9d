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

static void draw_agreement(const picture *p, double top, const forecast *predicted) {
    const examples *set = predicted->set;
    char actual[LABEL_BYTES], guessed[LABEL_BYTES];
    snprintf(actual, sizeof actual, "actual %s", p->data->target_name);
    snprintf(guessed, sizeof guessed, "predicted %s", p->data->target_name);
    panel frame = {.to = p->to, 85, top, 290, 290, axis_for(actual)};
    int64_t rows = predicted->scores.rows, dots = rows < MOST_DOTS ? rows : MOST_DOTS;
    for (int64_t i = 0; i < set->rows; i++) {
        if (isnan(predicted->means[i]))
            continue;
        axis_include(&frame.x, target_at(set, i));
        axis_include(&frame.x, predicted->means[i]);
    }
    axis_pad(&frame.x);
    frame.y = frame.x;
    frame.y.label = guessed;
    panel_draw(&frame, "Predicted against actual");
    panel_diagonal(&frame);
    fputs("<g " DOT_STYLE(SVG_MAIN) ">\n", p->to);
    /* Evenly through the tested rows, if they are too many. */
    for (int64_t i = 0, tested = 0; i < set->rows; i++)
        if (!isnan(predicted->means[i]) && tested++ * dots % rows < dots)
            panel_dot(&frame, target_at(set, i), predicted->means[i], DOT_RADIUS);
    fputs("</g>\n", p->to);
}

static void draw_calibration(const picture *p, double top, const forecast *predicted) {
    const examples *set = predicted->set;
    panel frame = {p->to,
                   460,
                   top,
                   290,
                   290,
                   {0, 100, "stated interval", .unit = "%"},
                   {0, 100, "rows inside it", .unit = "%"}};
    double stated[LEVELS], inside[LEVELS] = {0};
    for (int64_t i = 0; i < set->rows; i++) {
        if (isnan(predicted->means[i]))
            continue;
        double z = fabs(target_at(set, i) - predicted->means[i]) / predicted->deviations[i];
        inside[(int)fmin(ceil(erf(z / M_SQRT2) * (LEVELS - 1)), LEVELS - 1)] +=
            100 / (double)predicted->scores.rows;
    }
    for (int level = 0; level < LEVELS; level++) {
        stated[level] = 100.0 * level / (LEVELS - 1);
        inside[level] += level ? inside[level - 1] : 0;
    }
    panel_draw(&frame, "Calibration");
    panel_diagonal(&frame);
    panel_curve(&frame, stated, inside, LEVELS);
    svg_text(p->to, frame.left + 8, frame.top + 18, "fill=\"" SVG_GREY "\"", "too wide", 40);
    svg_text(p->to, frame.left + frame.width - 8, frame.top + frame.height - 10,
             "fill=\"" SVG_GREY "\" text-anchor=\"end\"", "too narrow", 40);
}

static int predict_means(picture *p, const examples *set, double *means) {
    ik_tensor x = examples_inputs(set), mean = ik_vector(means, x.device, IK_FLOAT64, set->rows);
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
    double before[RELEVANCE_ROWS] = {0}, after[RELEVANCE_ROWS] = {0};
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
        for (int64_t row = 0; row < rows; row++)
            squares += (after[row] - before[row]) * (after[row] - before[row]);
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
    TRY(measure_relevance(p));
    snprintf(caption, sizeof caption, "On %s: RMSE %.4g, and the 95%% intervals cover %.1f%%.",
             rows, evidence->scores.rmse, 100 * evidence->scores.coverage95);
    svg_text(p->to, 16, offset + 46, "fill=\"#555555\"", caption, 256);
    draw_agreement(p, offset + 86, evidence);
    draw_calibration(p, offset + 86, evidence);
    draw_relevance(p, offset + 86);
    return EXIT_OK;
}
