/* The parts of the picture of a fit, and what they share. */
#ifndef CLI_PLOT_PARTS_H
#define CLI_PLOT_PARTS_H

#include "gp/checks/forecast.h"
#include "plot/svg.h"

enum { MOST_DOTS = 2000, LABEL_BYTES = IK_SCHEMA_MAX_TEXT + 64 };

typedef struct picture {
    FILE *to;
    ik_gp_model *model;
    ik_gp_summary summary;
    const dataset *data;
    int64_t target; /* the one being drawn */

    examples chosen, altered;                   /* scratch, which plot_fit frees */
    double *means, *deviations, *lower, *upper; /* at the chosen points, by output */
    struct relevance *inputs;
} picture;

/* Copies up to `most` rows, chosen at random but the same every time. */
int choose_rows(const examples *from, int64_t most, examples *to);

/* Makes `chosen` this many rows with the mean known noise, for the caller to set their inputs. */
int begin_points(picture *p, int64_t count);

/* Predicts at the chosen points, unless that has been done: they are the same for every target. */
int predict_points(picture *p);

/* One output's column of such results. */
int take_output(const picture *p, const double *results, int64_t index, double **column);

/* An axis over a column's training and test values, without a margin. */
axis axis_of_input(const picture *p, const ik_column *column);

/* A dot for each row that has the target, or for MOST_DOTS rows, at its first value and the one at
 * `up`. `style` is SVG attributes. */
int draw_rows(picture *p, const panel *frame, const examples *set, int64_t up, const char *style,
              double radius);
#define DOT_STYLE(colour) "fill=\"" colour "\" fill-opacity=\"0.55\""

/* A swatch and its text at (*x, y), which then moves on. */
void draw_key(FILE *to, double *x, double y, const char *colour, const char *opacity,
              const char *text);
void draw_rows_key(FILE *to, double *x, double y, const char *colour, const char *role,
                   int64_t rows);

/* One input's mean and band, which for dates go on past the data; or each class's probability. */
enum { CURVE_WIDTH = 860, CURVE_HEIGHT = 500, CURVE_POINTS = 700, KEY_BASELINE = 52 };
int draw_curve(picture *p, const ik_column *input);
int draw_class_curves(picture *p, const ik_column *input);

/* Makes the chosen points those of a curve along this axis, and predicts there. */
int predict_along(picture *p, const axis *scale, double x[CURVE_POINTS]);

/* The mean and the deviation over two inputs; or the likeliest class and its probability. */
enum { MAPS_HEIGHT = 500 };
int draw_maps(picture *p, const ik_column *across, const ik_column *up);

/* Predicted against actual, calibration and relevance, `offset` below the title. `rows` says which
 * rows the evidence is from. */
enum { PANELS_WIDTH = 1190, PANELS_HEIGHT = 430, PANEL_SIDE = 290 };
int draw_panels(picture *p, double offset, const forecast *evidence, const char *rows);

/* The first two of those panels, for classes. */
void draw_confusion(const picture *p, double top, const forecast *predicted);
void draw_reliability(const picture *p, double top, const forecast *predicted);

/* Colours repeat after these. */
enum { CLASS_COLOURS = 8 };
const char *class_colour(int64_t number);

/* The training rows in their classes' colours: on a map, or along a curve's foot. */
int draw_class_rows(picture *p, const panel *frame, bool on_map);
void draw_class_keys(const picture *p, double left, double baseline);

#endif
