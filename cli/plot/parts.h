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
    char title[LABEL_BYTES];

    examples chosen, altered; /* scratch, which plot_fit frees */
    forecast predicted;
    struct relevance *inputs;
} picture;

/* Copies up to `most` rows, chosen at random but the same every time. */
int choose_rows(const examples *from, int64_t most, examples *to);

/* Makes `chosen` this many rows with the mean known noise, for the caller to set their inputs. */
int begin_points(picture *p, int64_t count);

/* An axis over a column's training and test values, without a margin. */
axis axis_of_input(const picture *p, const ik_column *column);

/* A dot at the first two values of each row, or of MOST_DOTS rows. `style` is SVG attributes. */
int draw_rows(picture *p, const panel *frame, const examples *set, const char *style,
              double radius);
#define DOT_STYLE(colour) "fill=\"" colour "\" fill-opacity=\"0.55\""

/* A swatch and its text at (*x, y), which then moves on. */
void draw_key(FILE *to, double *x, double y, const char *colour, const char *opacity,
              const char *text);
void draw_rows_key(FILE *to, double *x, double y, const char *colour, const char *role,
                   int64_t rows);

/* A whole picture: one input's mean and band, which for dates go on past the data. */
int draw_curve(picture *p, const ik_column *input);

/* The mean and the deviation over two inputs, below the title. */
enum { MAPS_HEIGHT = 500 };
int draw_maps(picture *p, const ik_column *across, const ik_column *up);

/* Predicted against actual, calibration and relevance, `offset` below the title. `rows` says which
 * rows the evidence is from. */
enum { PANELS_WIDTH = 1190, PANELS_HEIGHT = 430 };
int draw_panels(picture *p, double offset, const forecast *evidence, const char *rows);

#endif
