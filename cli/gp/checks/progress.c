#include "gp/checks/progress.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 20 };

static const double redraw_interval = 0.1;

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

typedef struct duration {
    char text[24];
} duration;

static duration duration_of(double seconds) {
    duration shown;
    if (seconds < 100)
        snprintf(shown.text, sizeof shown.text, "%.0f s", seconds);
    else if (seconds < 100 * 60)
        snprintf(shown.text, sizeof shown.text, "%.0f min", seconds / 60);
    else
        snprintf(shown.text, sizeof shown.text, "%.1f h", seconds / 3600);
    return shown;
}

void progress_draw(void *user, const ik_gp_progress *progress) {
    progress_bar *bar = user;
    double now = seconds_now();
    if (progress->warning && !bar->warned)
        WARN("%s; --solver vecchia is approximate, and takes linear time", progress->warning);
    bar->warned |= progress->warning != NULL;
    if (!bar->wanted || (bar->visible && now - bar->last_drawn < redraw_interval))
        return;
    char cells[BAR_WIDTH + 1] = "", line[200];
    memset(cells, '.', BAR_WIDTH);
    memset(cells, '#', (size_t)(progress->fraction * BAR_WIDTH));
    int length = snprintf(
        line, sizeof line, "[%s] %3.0f%%  %s, about %s left  %" PRId64 " rows, evaluation %d",
        cells, 100 * progress->fraction, duration_of(now - bar->started).text,
        duration_of(ceil(progress->seconds_left)).text, progress->rows, progress->evaluations + 1);
    if (progress->iterations)
        length += snprintf(line + length, sizeof line - (size_t)length, ", iteration %d",
                           progress->iterations);
    /* A line that wraps could not be drawn over. */
    struct winsize window = {0};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col && length >= window.ws_col)
        length = window.ws_col - 1;
    fprintf(stderr, "\r%.*s\x1b[K", length, line);
    bar->last_drawn = now;
    bar->visible = true;
}

void progress_clear(progress_bar *bar) {
    if (bar->visible)
        fputs("\r\x1b[K", stderr);
    bar->visible = false;
}
