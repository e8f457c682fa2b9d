#include "plot/svg.h"

#include <math.h>
#include <string.h>
#include <time.h>

enum { MOST_TICKS = 16, DAY_SECONDS = 86400, CHARACTER_WIDTH = 7 };

/* ---- Text ---- */

/* XML has no way to write control characters, or U+FFFE and U+FFFF. */
static void put_escaped(FILE *to, const char *text, int most) {
    bool too_long = text_width(text) > most;
    for (int shown = 0; *text; text++) {
        if ((*text & 0xc0) != 0x80 && ++shown == most && too_long) {
            fputs("\u2026", to);
            return;
        }
        if (strncmp(text, "\xef\xbf\xbe", 3) == 0 || strncmp(text, "\xef\xbf\xbf", 3) == 0)
            text += 2;
        else if (*text == '\xc2' &&
                 (text[1] & 0xe0) == 0x80) /* a C1 control, which a terminal obeys */
            fprintf(to, "&#%d;", *++text & 0xff);
        else if (strchr("\x7f<>&\"'", *text))
            fprintf(to, "&#%d;", *text);
        else
            putc((unsigned char)*text < ' ' ? ' ' : *text, to);
    }
}

void svg_text(FILE *to, double x, double y, const char *attributes, const char *text, int most) {
    fprintf(to, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, attributes);
    put_escaped(to, text, most);
    fputs("</text>\n", to);
}

void svg_begin(FILE *to, int width, int height, const char *title) {
    fprintf(to,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
            "%d\" "
            "role=\"img\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222222\">\n<title>",
            width, height, width, height);
    put_escaped(to, title, INT32_MAX);
    fprintf(to, "</title>\n<rect width=\"%d\" height=\"%d\" fill=\"#ffffff\"/>\n", width, height);
    svg_text(to, 16, 26, "font-size=\"16\" font-weight=\"bold\"", title, width / 10);
}

void svg_end(FILE *to) {
    fputs("</svg>\n", to);
}

/* ---- Axes ---- */

axis axis_for(const char *label) {
    return (axis){INFINITY, -INFINITY, label, IK_CELL_NUMBER, NULL};
}

void axis_include(axis *scale, double value) {
    scale->low = fmin(scale->low, value);
    scale->high = fmax(scale->high, value);
}

void axis_pad(axis *scale) {
    double size = fmax(fabs(scale->low), fabs(scale->high)),
           margin = 0.04 * (scale->high - scale->low);
    if (margin <= 1e-14 * size || margin < 1e-290)
        margin = scale->kind == IK_CELL_DATE || size < 1e-290 ? 1 : 0.1 * size;
    scale->low -= margin;
    scale->high += margin;
}

double axis_input_at(const axis *scale, double share) {
    return fmin(fmax(scale->low + share * (scale->high - scale->low), -1e100), 1e100);
}

double panel_x(const panel *frame, double value) {
    return frame->left + frame->width * (value - frame->x.low) / (frame->x.high - frame->x.low);
}

static double panel_y(const panel *frame, double value) {
    return frame->top + frame->height * (frame->y.high - value) / (frame->y.high - frame->y.low);
}

typedef struct ticks {
    int count;
    double values[MOST_TICKS];
    char labels[MOST_TICKS][48];
} ticks;

double round_step(double least) {
    double power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static void number_ticks(const axis *scale, double wanted, ticks *found) {
    double step = round_step((scale->high - scale->low) / wanted), first = ceil(scale->low / step);
    double size = fmax(fabs(scale->low), fabs(scale->high));
    int digits = (int)(floor(log10(size)) - floor(log10(step) + 1e-9)) + 1;
    for (; found->count < MOST_TICKS && (first + found->count) * step <= scale->high + 1e-9 * step;
         found->count++) {
        double value = found->values[found->count] = (first + found->count) * step + 0.0;
        snprintf(found->labels[found->count], sizeof found->labels[0], "%.*g%s",
                 digits < 7 && size < 1e7 ? 7
                 : digits < 1             ? 1
                                          : digits,
                 value, scale->unit ? scale->unit : "");
    }
}

static void add_date_tick(const axis *scale, time_t moment, const char *format, ticks *found) {
    struct tm parts;
    double days = (double)moment / DAY_SECONDS;
    if (days < scale->low || days > scale->high || found->count == MOST_TICKS ||
        !gmtime_r(&moment, &parts))
        return;
    strftime(found->labels[found->count], sizeof found->labels[0], format, &parts);
    found->values[found->count++] = days;
}

static void date_ticks(const axis *scale, double wanted, ticks *found) {
    static const int seconds[] = {1,     5,     15,    60,    300,    900,    3600,
                                  10800, 21600, 43200, 86400, 172800, 604800, 1209600};
    double least = (scale->high - scale->low) / wanted;
    time_t start = (time_t)floor(scale->low * DAY_SECONDS);
    for (size_t i = 0; i < sizeof seconds / sizeof *seconds; i++) {
        if (seconds[i] < least * DAY_SECONDS)
            continue;
        const char *format = seconds[i] >= DAY_SECONDS ? "%Y-%m-%d"
                             : seconds[i] >= 60        ? "%m-%d %H:%M"
                                                       : "%H:%M:%S";
        for (int k = -1; k <= MOST_TICKS; k++)
            add_date_tick(scale, (start / seconds[i] + k) * seconds[i], format, found);
        return;
    }
    int months = least <= 31    ? 1
                 : least <= 92  ? 3
                 : least <= 183 ? 6
                                : 12 * (int)round_step(fmax(1, least / 365.25));
    struct tm first;
    if (!gmtime_r(&start, &first))
        return;
    int month = ((first.tm_year + 1900) * 12 + first.tm_mon) / months * months;
    for (int k = 0; k <= MOST_TICKS; k++, month += months)
        add_date_tick(
            scale,
            timegm(&(struct tm){.tm_year = month / 12 - 1900, .tm_mon = month % 12, .tm_mday = 1}),
            months < 12 ? "%Y-%m" : "%Y", found);
}

/* As many as their labels leave room for. */
static ticks choose_ticks(const axis *scale, double pixels, bool across) {
    for (double room = 45;; room *= 1.3) {
        ticks found = {0};
        (scale->kind == IK_CELL_DATE ? date_ticks : number_ticks)(scale, fmin(pixels / room, 10),
                                                                  &found);
        size_t widest = 0;
        for (int i = 0; i < found.count; i++)
            widest = strlen(found.labels[i]) > widest ? strlen(found.labels[i]) : widest;
        if (!across || found.count < 2 ||
            pixels * (found.values[1] - found.values[0]) / (scale->high - scale->low) >
                (double)(widest + 2) * CHARACTER_WIDTH)
            return found;
    }
}

static void draw_line(FILE *to, double x1, double y1, double x2, double y2,
                      const char *attributes) {
    fprintf(to, "<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" %s/>\n", x1, y1, x2, y2,
            attributes);
}

void panel_draw(const panel *frame, const char *title) {
    static const char faint[] = "stroke=\"#e6e6e6\"", centred[] = "text-anchor=\"middle\"";
    FILE *to = frame->to;
    double right = frame->left + frame->width, bottom = frame->top + frame->height;
    ticks across = choose_ticks(&frame->x, frame->width, true);
    ticks up = frame->y.label ? choose_ticks(&frame->y, frame->height, false) : (ticks){0};
    int widest = 0;
    for (int i = 0; i < across.count; i++) {
        double x = panel_x(frame, across.values[i]);
        draw_line(to, x, frame->top, x, bottom, faint);
        svg_text(to, x, bottom + 16, centred, across.labels[i], 40);
    }
    for (int i = 0; i < up.count; i++) {
        double y = panel_y(frame, up.values[i]);
        draw_line(to, frame->left, y, right, y, faint);
        svg_text(to, frame->left - 6, y + 4, "text-anchor=\"end\"", up.labels[i], 40);
        widest = text_width(up.labels[i]) > widest ? text_width(up.labels[i]) : widest;
    }
    fprintf(to,
            "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"none\" "
            "stroke=\"#999999\"/>\n",
            frame->left, frame->top, frame->width, frame->height);
    svg_text(to, frame->left, frame->top - 9, "font-size=\"13\" font-weight=\"bold\"", title, 60);
    svg_text(to, frame->left + frame->width / 2, bottom + 38, centred, frame->x.label,
             (int)(frame->width + 50) / CHARACTER_WIDTH);
    if (frame->y.label)
        svg_text(to, -(frame->top + frame->height / 2),
                 fmax(frame->left - 18 - CHARACTER_WIDTH * widest, 12),
                 "transform=\"rotate(-90)\" text-anchor=\"middle\"", frame->y.label,
                 (int)(frame->height + 50) / CHARACTER_WIDTH);
}

void panel_label_right(const panel *frame) {
    ticks up = choose_ticks(&frame->y, frame->height, false);
    double right = frame->left + frame->width;
    for (int i = 0; i < up.count; i++) {
        double y = panel_y(frame, up.values[i]);
        draw_line(frame->to, right, y, right + 4, y, "stroke=\"" SVG_GREY "\"");
        svg_text(frame->to, right + 7, y + 4, "", up.labels[i], 40);
    }
}

/* ---- Marks ---- */

static const char dashed[] = "stroke=\"" SVG_GREY "\" stroke-dasharray=\"5 4\"";

void panel_dot(const panel *frame, double x, double y, double radius) {
    fprintf(frame->to, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%g\"/>\n", panel_x(frame, x),
            panel_y(frame, y), radius);
}

void panel_divider(const panel *frame, double x) {
    draw_line(frame->to, panel_x(frame, x), frame->top, panel_x(frame, x),
              frame->top + frame->height, dashed);
}

void panel_diagonal(const panel *frame) {
    draw_line(frame->to, frame->left, frame->top + frame->height, frame->left + frame->width,
              frame->top, dashed);
}

static void put_point(const panel *frame, double x, double y) {
    fprintf(frame->to, "%.1f,%.1f ", panel_x(frame, x), panel_y(frame, y));
}

void panel_curve(const panel *frame, const double *x, const double *y, int count,
                 const char *colour) {
    fprintf(frame->to,
            "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\" stroke-linejoin=\"round\" "
            "points=\"",
            colour);
    for (int i = 0; i < count; i++)
        put_point(frame, x[i], y[i]);
    fputs("\"/>\n", frame->to);
}

void panel_band(const panel *frame, const double *x, const double *low, const double *high,
                int count) {
    fputs("<polygon fill=\"" SVG_MAIN "\" fill-opacity=\"0.18\" points=\"", frame->to);
    for (int i = 0; i < count; i++)
        put_point(frame, x[i], low[i]);
    for (int i = count - 1; i >= 0; i--)
        put_point(frame, x[i], high[i]);
    fputs("\"/>\n", frame->to);
}
