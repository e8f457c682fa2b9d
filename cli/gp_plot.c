#include "gp_plot.h"

#include "gp_summary.h"
#include "output.h"
#include "svg.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_DOTS = 2000,
    CURVE_POINTS = 700,
    LEVELS = 51,
    MOST_BARS = 16,
    /* Relevance costs one prediction per column and row. */
    RELEVANCE_ROWS = 400,
    RELEVANCE_PREDICTIONS = 16384,
    LABEL_BYTES = IK_SCHEMA_MAX_TEXT + 64
};

typedef struct relevance {
    const char *name;
    double effect;
} relevance;

typedef struct picture {
    FILE *to;
    ik_gp_model *model;
    const dataset *data;
    char title[LABEL_BYTES];
    examples chosen, altered;
    forecast predicted;
    relevance *inputs;
} picture;

/* Copies up to `most` rows, chosen at random but the same every time. */
static int choose_rows(const examples *from, int64_t most, examples *to) {
    int64_t order[MOST_DOTS] = {0}, count = from->rows < most ? from->rows : most;
    size_t row_bytes = (size_t)(from->inputs + 2) * sizeof(double);
    ik_tensor places = ik_vector(order, (ik_device){0}, IK_INT64, count);
    TRY(check(ik_random_permutation(NULL, &(ik_random_key){0}, from->rows, 0, 1, &places)));
    *to = (examples){to->values, count, from->inputs, 0};
    TRY(resize(&to->values, (size_t)count, row_bytes));
    for (int64_t i = 0; i < count; i++)
        memcpy(example_at(to, i), example_at(from, order[i]), row_bytes);
    return EXIT_OK;
}

static void begin_dots(FILE *to, const char *colour) {
    fprintf(to, "<g fill=\"%s\" fill-opacity=\"0.55\">\n", colour);
}

/* ---- One input ---- */

static int draw_rows(picture *p, const panel *frame, const examples *set, const char *colour) {
    TRY(choose_rows(set, MOST_DOTS, &p->chosen));
    begin_dots(p->to, colour);
    for (int64_t i = 0; i < p->chosen.rows; i++)
        panel_dot(frame, example_at(&p->chosen, i)[0], example_at(&p->chosen, i)[1]);
    fputs("</g>\n", p->to);
    return EXIT_OK;
}

static void draw_key(FILE *to, double *x, const char *colour, const char *opacity,
                     const char *text) {
    fprintf(
        to,
        "<rect x=\"%.1f\" y=\"43\" width=\"10\" height=\"10\" fill=\"%s\" fill-opacity=\"%s\"/>\n",
        *x, colour, opacity);
    svg_text(to, *x + 15, 52, "", text, 60);
    *x += 36 + 6.5 * text_width(text);
}

static void draw_rows_key(FILE *to, double *x, const char *colour, const char *role, int64_t rows) {
    char text[80];
    if (rows > MOST_DOTS)
        snprintf(text, sizeof text, "%d of %" PRId64 " %s rows", MOST_DOTS, rows, role);
    else
        snprintf(text, sizeof text, "%s rows", role);
    draw_key(to, x, colour, "0.7", text);
}

static int draw_curve(picture *p, const ik_column *input) {
    const dataset *data = p->data;
    panel frame = {p->to, 90, 66, 740, 380, axis_for(input->name), axis_for(data->target_name)};
    frame.x.kind = input->kind;
    frame.x.unit = input->kind == IK_CELL_TIME ? " h" : NULL;
    for (const examples *set = &data->training; set; set = set == &data->test ? NULL : &data->test)
        for (int64_t i = 0; i < set->rows; i++) {
            axis_include(&frame.x, example_at(set, i)[0]);
            axis_include(&frame.y, example_at(set, i)[1]);
        }
    axis_pad(&frame.x);
    double x[CURVE_POINTS], low[CURVE_POINTS], high[CURVE_POINTS], values[3 * CURVE_POINTS] = {0};
    for (int i = 0; i < CURVE_POINTS; i++) {
        x[i] = frame.x.low + (frame.x.high - frame.x.low) * i / (CURVE_POINTS - 1);
        values[3 * i] = fmin(fmax(x[i], -1e100), 1e100);
    }
    TRY(forecast_rows(p->model, &(examples){values, CURVE_POINTS, 1, 0}, &p->predicted));
    for (int i = 0; i < CURVE_POINTS; i++) {
        axis_include(&frame.y, low[i] = p->predicted.means[i] - Z95 * p->predicted.deviations[i]);
        axis_include(&frame.y, high[i] = p->predicted.means[i] + Z95 * p->predicted.deviations[i]);
    }
    axis_pad(&frame.y);

    svg_begin(p->to, 860, 500, p->title);
    panel_draw(&frame, "");
    panel_band(&frame, x, low, high, CURVE_POINTS);
    TRY(draw_rows(p, &frame, &data->training, "#444444"));
    if (data->test.rows)
        TRY(draw_rows(p, &frame, &data->test, SVG_SECOND));
    panel_curve(&frame, x, p->predicted.means, CURVE_POINTS);
    double key = frame.left;
    draw_key(p->to, &key, SVG_MAIN, "1", "mean");
    draw_key(p->to, &key, SVG_MAIN, "0.18",
             ik_schema_columns(data->outcomes) > 1 ? "95% interval, less known noise"
                                                   : "95% interval");
    draw_rows_key(p->to, &key, "#444444", "training", data->training.rows);
    if (data->test.rows)
        draw_rows_key(p->to, &key, SVG_SECOND, "test", data->test.rows);
    return EXIT_OK;
}

/* ---- Several inputs ---- */

static double target_at(const examples *set, int64_t row) {
    return example_at(set, row)[set->inputs];
}

static void draw_agreement(const picture *p, const examples *set, const forecast *predicted) {
    char actual[LABEL_BYTES], guessed[LABEL_BYTES];
    snprintf(actual, sizeof actual, "actual %s", p->data->target_name);
    snprintf(guessed, sizeof guessed, "predicted %s", p->data->target_name);
    panel frame = {.to = p->to, 85, 86, 290, 290, axis_for(actual)};
    int64_t dots = set->rows < MOST_DOTS ? set->rows : MOST_DOTS;
    for (int64_t i = 0; i < set->rows; i++) {
        axis_include(&frame.x, target_at(set, i));
        axis_include(&frame.x, predicted->means[i]);
    }
    axis_pad(&frame.x);
    frame.y = frame.x;
    frame.y.label = guessed;
    panel_draw(&frame, "Predicted against actual");
    panel_diagonal(&frame);
    begin_dots(p->to, SVG_MAIN);
    for (int64_t i = 0; i < dots; i++)
        panel_dot(&frame, target_at(set, i * set->rows / dots),
                  predicted->means[i * set->rows / dots]);
    fputs("</g>\n", p->to);
}

static void draw_calibration(const picture *p, const examples *set, const forecast *predicted) {
    panel frame = {p->to,
                   460,
                   86,
                   290,
                   290,
                   {0, 100, "stated interval", .unit = "%"},
                   {0, 100, "rows inside it", .unit = "%"}};
    double stated[LEVELS], inside[LEVELS] = {0};
    for (int64_t i = 0; i < set->rows; i++) {
        double z = fabs(target_at(set, i) - predicted->means[i]) / predicted->deviations[i];
        inside[(int)fmin(ceil(erf(z / M_SQRT2) * (LEVELS - 1)), LEVELS - 1)] +=
            100 / (double)set->rows;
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
    TRY(resize(&p->inputs, (size_t)columns, sizeof *p->inputs));
    TRY(choose_rows(&p->data->training, most, &p->chosen));
    TRY(predict_means(p, &p->chosen, before));
    for (int64_t i = 0, rows = p->chosen.rows; i < columns; i++) {
        ik_column column = {.size = sizeof column};
        TRY(check(ik_schema_column(p->data->schema, i, &column)));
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

static void draw_relevance(const picture *p) {
    int64_t columns = ik_schema_columns(p->data->schema);
    int bars = columns < MOST_BARS ? (int)columns : MOST_BARS;
    char title[64] = "Relevance";
    if (bars < columns)
        snprintf(title, sizeof title, "Relevance: top %d of %" PRId64, bars, columns);
    double largest = p->inputs[0].effect > 1e-290 ? p->inputs[0].effect : 1;
    panel frame = {.to = p->to,
                   930,
                   86,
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

/* Without test rows, each training row is predicted from the others, where that is affordable. */
static int draw_panels(picture *p, const forecast *tested) {
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(p->model, &summary)));
    bool seen = !tested->rows && strcmp(summary.solver, "cholesky") != 0;
    const examples *set = tested->rows ? &p->data->test : seen ? &p->chosen : &p->data->training;
    const forecast *predicted = tested->rows ? tested : &p->predicted;
    char caption[256];
    TRY(measure_relevance(p));
    if (seen)
        TRY(choose_rows(&p->data->training, MOST_DOTS, &p->chosen));
    if (!tested->rows)
        TRY((seen ? forecast_rows : forecast_left_out)(p->model, set, &p->predicted));
    snprintf(caption, sizeof caption,
             "On %" PRId64 " %s: RMSE %.4g, and the 95%% intervals cover %.1f%%.%s", set->rows,
             tested->rows ? "test rows"
             : seen       ? "training rows"
                          : "training rows, each left out in turn",
             predicted->rmse, 100 * predicted->coverage,
             seen ? " The model has seen these rows, so this flatters it: --holdout 0.2 gives a "
                    "fair test."
                  : "");
    svg_begin(p->to, 1190, 430, p->title);
    svg_text(p->to, 16, 46, "fill=\"#555555\"", caption, 256);
    draw_agreement(p, set, predicted);
    draw_calibration(p, set, predicted);
    draw_relevance(p);
    return EXIT_OK;
}

static int draw(picture *p, const forecast *tested) {
    ik_column first = {.size = sizeof first};
    TRY(check(ik_schema_column(p->data->schema, 0, &first)));
    snprintf(p->title, sizeof p->title, "Gaussian process for %s", p->data->target_name);
    TRY(p->data->training.inputs == 1 && !first.categories ? draw_curve(p, &first)
                                                           : draw_panels(p, tested));
    svg_end(p->to);
    return EXIT_OK;
}

int plot_fit(const char *path, ik_gp_model *model, const dataset *data, const forecast *tested) {
    output out = {0};
    TRY(output_open(&out, path));
    picture p = {.to = out.stream, .model = model, .data = data};
    int status = output_close(&out, draw(&p, tested));
    free(p.chosen.values);
    free(p.altered.values);
    free(p.inputs);
    forecast_free(&p.predicted);
    return status;
}
