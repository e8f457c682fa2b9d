/* Panels with axes, in SVG. Sizes are pixels. */
#ifndef CLI_PLOT_SVG_H
#define CLI_PLOT_SVG_H

#include "command.h"

#include <stdio.h>

/* Blue and orange, which stay apart for colour-blind readers. */
#define SVG_MAIN "#1f6fb2"
#define SVG_SECOND "#d9730d"
#define SVG_GREY "#777777"

typedef struct axis {
    double low, high; /* start them at infinity and its negative */
    const char *label;
    ik_cell_kind kind; /* dates get dates as ticks */
    const char *unit;  /* after each tick, or NULL */
} axis;

axis axis_for(const char *label);
void axis_include(axis *scale, double value);

/* Leaves a margin, and some width if all values are equal. */
void axis_pad(axis *scale);

/* The value this share of the way along, but no larger than a model takes. */
double axis_input_at(const axis *scale, double share);

/* The least of 1, 2 and 5 times a power of ten that is at least this. */
double round_step(double least);

typedef struct panel {
    FILE *to;
    double left, top, width, height;
    axis x, y;
} panel;

double panel_x(const panel *frame, double value);

void svg_begin(FILE *to, int width, int height, const char *title);
void svg_end(FILE *to);

/* Any UTF-8 stays text, and is cut short past `most` characters. `attributes` are ours. */
void svg_text(FILE *to, double x, double y, const char *attributes, const char *text, int most);

/* The title, grid, ticks and labels. An axis without a label is left bare. */
void panel_draw(const panel *frame, const char *title);

/* The y axis' ticks alone, on the right. */
void panel_label_right(const panel *frame);

#define DOT_RADIUS 2.3

void panel_dot(const panel *frame, double x, double y, double radius);
void panel_divider(const panel *frame, double x);
void panel_diagonal(const panel *frame);
void panel_curve(const panel *frame, const double *x, const double *y, int count,
                 const char *colour);
void panel_band(const panel *frame, const double *x, const double *low, const double *high,
                int count);

#endif
