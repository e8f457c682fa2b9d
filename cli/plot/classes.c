/* The parts of a classifier's picture. */
#include "plot/parts.h"

#include <math.h>

enum { MOST_CONFUSED = 12, BINS = 10 };

/* Ours, and then Okabe and Ito's, which colour-blind readers can tell apart. */
const char *class_colour(int64_t number) {
    static const char *const colours[CLASS_COLOURS] = {SVG_MAIN,  SVG_SECOND, "#009e73", "#cc79a7",
                                                       "#56b4e9", "#b8a800",  "#000000", "#999999"};
    return colours[number % CLASS_COLOURS];
}

void draw_class_keys(const picture *p, double left, double baseline) {
    for (int64_t j = 0; j < p->data->class_count && j < CLASS_COLOURS; j++)
        draw_key(p->to, &left, baseline, class_colour(j), "1", p->data->classes[j]);
}

int draw_class_rows(picture *p, const panel *frame, bool on_map) {
    const examples *rows = &p->altered;
    TRY(choose_rows(&p->data->training, MOST_DOTS, &p->altered));
    for (int64_t j = 0; j < p->data->class_count; j++) {
        fprintf(p->to, "<g fill=\"%s\" fill-opacity=\"0.7\">\n", class_colour(j));
        for (int64_t i = 0; i < rows->rows; i++)
            if (target_at(rows, i, 0) == (double)j)
                panel_dot(frame, example_at(rows, i)[0],
                          on_map
                              ? example_at(rows, i)[1]
                              : frame->y.low * (double)(j + 1) / (double)(p->data->class_count + 1),
                          DOT_RADIUS);
        fputs("</g>\n", p->to);
    }
    return EXIT_OK;
}

int draw_class_curves(picture *p, const ik_column *input) {
    panel frame = {
        p->to, 90, 66, 740, 380, axis_of_input(p, input), {-0.12, 1.03, .label = "probability"}};
    double x[CURVE_POINTS], *shares = NULL;
    axis_pad(&frame.x);
    TRY(predict_along(p, &frame.x, x));
    panel_draw(&frame, "");
    for (int64_t j = 0; j < p->data->class_count; j++) {
        TRY(take_output(p, p->means, j, &shares));
        panel_curve(&frame, x, shares, CURVE_POINTS, class_colour(j));
    }
    draw_class_keys(p, frame.left, KEY_BASELINE);
    return draw_class_rows(p, &frame, false);
}

static const double *shares_at(const forecast *predicted, int64_t row) {
    return predicted->means + forecast_place(predicted, row, 0);
}

/* Classes past the last cell share it. A cell's shade is its part of the actual class. */
void draw_confusion(const picture *p, double top, const forecast *predicted) {
    const double left = 115;
    int64_t classes = p->data->class_count, counts[MOST_CONFUSED][MOST_CONFUSED] = {{0}},
            totals[MOST_CONFUSED] = {0};
    int side = classes < MOST_CONFUSED ? (int)classes : MOST_CONFUSED;
    for (int64_t i = 0; i < predicted->set->rows; i++) {
        if (isnan(*shares_at(predicted, i)))
            continue;
        int actual = (int)fmin(target_at(predicted->set, i, 0), side - 1);
        counts[actual]
              [(int)fmin((double)likeliest_class(shares_at(predicted, i), classes), side - 1)]++;
        totals[actual]++;
    }
    double pitch = (PANEL_SIDE - 30.0) / side;
    svg_text(p->to, left, top - 9, "font-size=\"13\" font-weight=\"bold\"",
             "Actual class, by predicted", 60);
    for (int a = 0; a < side; a++) {
        const char *name = a == side - 1 && side < classes ? "others" : p->data->classes[a];
        double middle = (a + 0.5) * pitch;
        svg_text(p->to, left - 6, top + middle + 4, "text-anchor=\"end\"", name, 15);
        svg_text(p->to, -(top + side * pitch + 6), left + middle + 4,
                 "transform=\"rotate(-90)\" text-anchor=\"end\"", name, 10);
        for (int b = 0; b < side; b++) {
            char count[24];
            double share = (double)counts[a][b] / fmax((double)totals[a], 1);
            fprintf(p->to,
                    "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"" SVG_MAIN
                    "\" fill-opacity=\"%.2f\" stroke=\"#ffffff\"/>\n",
                    left + b * pitch, top + a * pitch, pitch, pitch, 0.05 + 0.55 * share);
            snprintf(count, sizeof count, "%" PRId64, counts[a][b]);
            svg_text(p->to, left + (b + 0.5) * pitch, top + middle + 4, "text-anchor=\"middle\"",
                     count, 24);
        }
    }
}

/* Every class's probability in every row, in bins; a dot's area follows its bin's count. */
void draw_reliability(const picture *p, double top, const forecast *predicted) {
    panel frame = {p->to,
                   460,
                   top,
                   PANEL_SIDE,
                   PANEL_SIDE,
                   {0, 100, "stated probability", .unit = "%"},
                   {0, 100, "rows of that class", .unit = "%"}};
    double stated[BINS] = {0}, right[BINS] = {0}, counts[BINS] = {0};
    for (int64_t i = 0; i < predicted->set->rows; i++)
        for (int64_t j = 0; !isnan(*shares_at(predicted, i)) && j < p->data->class_count; j++) {
            double share = shares_at(predicted, i)[j];
            int bin = (int)fmin(share * BINS, BINS - 1);
            stated[bin] += 100 * share;
            right[bin] += 100 * (target_at(predicted->set, i, 0) == (double)j);
            counts[bin]++;
        }
    panel_draw(&frame, "Calibration");
    panel_diagonal(&frame);
    fputs("<g " DOT_STYLE(SVG_MAIN) ">\n", p->to);
    double all = (double)(predicted->scores->rows * p->data->class_count);
    for (int bin = 0; bin < BINS; bin++)
        if (counts[bin] > 0)
            panel_dot(&frame, stated[bin] / counts[bin], right[bin] / counts[bin],
                      2 + 12 * sqrt(counts[bin] / all));
    fputs("</g>\n", p->to);
}
