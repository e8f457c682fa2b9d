/* Predicts at the steps that follow a model's training rows. */
#include "gp/predict/predictor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_STEPS = 10000000, DAY_MILLISECONDS = 86400000, HOUR_MILLISECONDS = 3600000 };

/* How much of a date or a time is written: all of a column's cells alike. */
typedef enum detail { DAYS, SECONDS, MILLISECONDS } detail;

static int64_t milliseconds_of(const ik_column *column, double value) {
    return llround(value * (column->kind == IK_CELL_DATE ? DAY_MILLISECONDS : HOUR_MILLISECONDS));
}

static detail detail_needed(const ik_column *column, const double *values, int64_t count) {
    detail needed = column->kind == IK_CELL_DATE ? DAYS : SECONDS;
    for (int64_t i = 0; column->kind != IK_CELL_NUMBER && i < count; i++) {
        int64_t milliseconds = milliseconds_of(column, values[i]);
        if (milliseconds % 1000)
            return MILLISECONDS;
        needed = milliseconds % DAY_MILLISECONDS ? SECONDS : needed;
    }
    return needed;
}

/* As a cell that reads back the same. */
static void put_value(const ik_column *column, double value, detail shown, const output *out) {
    FILE *to = out->stream;
    if (column->kind == IK_CELL_NUMBER) {
        char cell[64];
        bool needed = column->unit && ((column->reading & IK_READING_UNIT_NEEDED) ||
                                       strcmp(column->unit, "%") == 0);
        snprintf(cell, sizeof cell, "%.15g%.30s", value, needed ? column->unit : "");
        put_cell(out, cell, false);
        return;
    }
    int64_t clock = milliseconds_of(column, value);
    if (column->kind == IK_CELL_DATE) {
        time_t days = (time_t)floor((double)clock / DAY_MILLISECONDS);
        struct tm date = {0};
        gmtime_r(&(time_t){days * (DAY_MILLISECONDS / 1000)}, &date);
        fprintf(to, "%04d-%02d-%02d%s", date.tm_year + 1900, date.tm_mon + 1, date.tm_mday,
                shown > DAYS ? "T" : "");
        clock -= days * DAY_MILLISECONDS;
    }
    int64_t seconds = llabs(clock) / 1000;
    if (shown > DAYS)
        fprintf(to, "%s%02" PRId64 ":%02d:%02d", clock < 0 ? "-" : "", seconds / 3600,
                (int)(seconds / 60 % 60), (int)(seconds % 60));
    if (shown > SECONDS)
        fprintf(to, ".%03d", (int)(llabs(clock) % 1000));
}

int predict_horizon(predictor *p, const char *steps, const char *output_path) {
    const ik_column *column = &p->first_used;
    int64_t count = 0;
    double *values = NULL;
    TRY(parse_count("--horizon", steps, 1, MOST_STEPS, &count));
    TRY(NEW(values, count));
    if (ik_gp_horizon(p->model, count, values) != IK_OK)
        return BAD_INPUT("--horizon: %s; give the rows to predict as DATA", ik_last_error());
    detail shown = detail_needed(column, values, count);
    TRY(output_open(&p->out, output_path));
    for (int64_t first = 0; first < count; first += BATCH_ROWS) {
        int64_t rows = count - first < BATCH_ROWS ? count - first : BATCH_ROWS;
        TRY(predictor_run(p, values + first, rows, 1, NULL));
        if (!first) {
            put_cell(&p->out, column->name, true);
            put_result_names(p);
        }
        for (int64_t i = 0; i < rows; i++) {
            put_value(column, values[first + i], shown, &p->out);
            put_results(p, i);
        }
        TRY(output_check(&p->out));
    }
    warn_of_absent_noise(p, "a horizon");
    return EXIT_OK;
}
