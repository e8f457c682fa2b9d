/* Maps of the mean and the deviation over two inputs, in bands of colour. */
#include "plot/parts.h"

#include <math.h>

enum {
    /* Cells along a side. Each costs a deviation, which is dear with many training rows. */
    FINE_CELLS = 110,
    COARSE_CELLS = 60,
    ROWS_FOR_FINE_CELLS = 2000,
    MOST_BANDS = 16,
    STOPS = 4,
    BAR_WIDTH = 16
};

/* Each runs from light to dark, so it also reads in grey. */
typedef double palette[STOPS][3];
static const palette blues = {{247, 250, 205}, {120, 200, 185}, {38, 125, 184}, {18, 36, 104}};
static const palette oranges = {{255, 247, 232}, {253, 190, 120}, {217, 105, 20}, {115, 36, 6}};

/* Band b holds the values from (first + b) * step. */
typedef struct bands {
    double first, step;
    int count;
    const palette *colours; /* or NULL, for a band for each class */
} bands;

static bands choose_bands(const double *values, int count, const palette *colours) {
    axis range = axis_for("");
    for (int i = 0; i < count; i++)
        axis_include(&range, values[i]);
    if (range.high - range.low <= 1e-9 * fabs(range.high) + 1e-290)
        axis_pad(&range);
    double step = round_step((range.high - range.low) / (MOST_BANDS - 1));
    double first = floor(range.low / step);
    return (bands){first, step, (int)fmin(fmax(ceil(range.high / step) - first, 1), MOST_BANDS),
                   colours};
}

static int band_of(const bands *scale, double value) {
    return (int)fmin(fmax(floor(value / scale->step) - scale->first, 0), scale->count - 1);
}

static void put_fill(FILE *to, const bands *scale, int band) {
    if (!scale->colours) {
        fprintf(to, "fill=\"%s\" fill-opacity=\"0.3\"", class_colour(band));
        return;
    }
    double along = (STOPS - 1) * (band + 0.5) / scale->count;
    int stop = (int)along;
    fputs("fill=\"#", to);
    for (int k = 0; k < 3; k++) {
        double from = (*scale->colours)[stop][k], next = (*scale->colours)[stop + 1][k];
        fprintf(to, "%02x", (unsigned)lround(from + (along - stop) * (next - from)));
    }
    fputc('"', to);
}

/* A path for each band, of runs of cells, keeps the file small. Row 0 is at the top. */
static void draw_cells(const panel *frame, const bands *scale, const double *values, int side) {
    FILE *to = frame->to;
    fprintf(to, "<g shape-rendering=\"crispEdges\" transform=\"translate(%g %g) scale(%g %g)\">\n",
            frame->left, frame->top, frame->width / side, frame->height / side);
    for (int band = 0; band < scale->count; band++) {
        fputs("<path ", to);
        put_fill(to, scale, band);
        fputs(" d=\"", to);
        for (int row = 0; row < side; row++)
            for (int start = 0, end = 0; start < side; start = ++end) {
                while (end < side && band_of(scale, values[row * side + end]) == band)
                    end++;
                if (end > start)
                    fprintf(to, "M%d %dh%dv1H%dz", start, row, end - start, start);
            }
        fputs("\"/>\n", to);
    }
    fputs("</g>\n", to);
}

static void draw_colour_bar(const panel *map, const bands *scale) {
    panel bar = {map->to,
                 map->left + map->width + 14,
                 map->top,
                 BAR_WIDTH,
                 map->height,
                 .y = {.low = scale->first * scale->step,
                       .high = (scale->first + scale->count) * scale->step}};
    double pitch = bar.height / scale->count;
    for (int band = 0; band < scale->count; band++) {
        fprintf(bar.to,
                "<rect shape-rendering=\"crispEdges\" x=\"%.1f\" y=\"%.2f\" width=\"%d\" "
                "height=\"%.2f\" ",
                bar.left, bar.top + bar.height - (band + 1) * pitch, BAR_WIDTH, pitch);
        put_fill(bar.to, scale, band);
        fputs("/>\n", bar.to);
    }
    panel_label_right(&bar);
}

static int draw_map(picture *p, const panel *frame, const char *what, const double *values,
                    int side, const palette *colours) {
    char title[LABEL_BYTES];
    bands scale = choose_bands(values, side * side, colours);
    snprintf(title, sizeof title, "%s of %s", what, p->data->target_names[p->target]);
    panel_draw(frame, title);
    draw_cells(frame, &scale, values, side);
    draw_colour_bar(frame, &scale);
    if (p->data->classes)
        return EXIT_OK;
    /* A pale rim shows on the dark bands. */
    const char *style = "fill=\"#222222\" stroke=\"#ffffff\" stroke-width=\"0.5\"";
    const examples *rows = &p->data->training;
    return draw_rows(p, frame, rows, 1, style, rows->rows > 500 ? 1.3 : DOT_RADIUS);
}

static int draw_class_maps(picture *p, panel frame, int side) {
    int64_t classes = p->data->class_count;
    double *numbers = NULL, *shares = NULL;
    TRY(NEW(numbers, side * side));
    TRY(NEW(shares, side * side));
    for (int i = 0; i < side * side; i++) {
        int64_t likeliest = likeliest_class(p->means + i * classes, classes);
        numbers[i] = (double)likeliest;
        shares[i] = p->means[i * classes + likeliest];
    }
    draw_class_keys(p, frame.left, 48);
    panel_draw(&frame, "Likeliest class");
    draw_cells(&frame, &(bands){0, 1, .count = (int)classes}, numbers, side);
    TRY(draw_class_rows(p, &frame, true));
    frame.left += 595;
    return draw_map(p, &frame, "Probability of that class", shares, side, &blues);
}

int draw_maps(picture *p, const ik_column *across, const ik_column *up) {
    int side = p->summary.rows <= ROWS_FOR_FINE_CELLS ? FINE_CELLS : COARSE_CELLS;
    panel frame = {p->to, 85, 80, 410, 390, axis_of_input(p, across), axis_of_input(p, up)};
    axis_pad(&frame.x);
    axis_pad(&frame.y);
    TRY(begin_points(p, side * side));
    for (int row = 0; row < side; row++)
        for (int column = 0; column < side; column++) {
            double *point = example_at(&p->chosen, row * side + column);
            point[0] = axis_input_at(&frame.x, (column + 0.5) / side);
            point[1] = axis_input_at(&frame.y, 1 - (row + 0.5) / side);
        }
    TRY(predict_points(p));
    if (p->data->classes)
        return draw_class_maps(p, frame, side);
    double *means = NULL, *deviations = NULL;
    TRY(take_output(p, p->means, p->target, &means));
    TRY(take_output(p, p->deviations, p->target, &deviations));
    double key = frame.left;
    draw_rows_key(p->to, &key, 48, "#222222", "training", p->data->training.rows);
    TRY(draw_map(p, &frame, "Mean", means, side, &blues));
    frame.left += 595;
    return draw_map(p, &frame, "Standard deviation", deviations, side, &oranges);
}
