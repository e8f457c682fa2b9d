#include "gp/predict/cells.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { DAY_MILLISECONDS = 86400000, HOUR_MILLISECONDS = 3600000 };

static int64_t milliseconds_of(const ik_column *column, double value) {
    return llround(value * (column->kind == IK_CELL_DATE ? DAY_MILLISECONDS : HOUR_MILLISECONDS));
}

detail detail_needed(const ik_column *column, const double *values, int64_t count, int64_t stride) {
    detail needed = column->kind == IK_CELL_DATE ? DAYS : SECONDS;
    for (int64_t i = 0; column->kind != IK_CELL_NUMBER && i < count; i++) {
        int64_t milliseconds = milliseconds_of(column, values[i * stride]);
        if (milliseconds % 1000)
            return MILLISECONDS;
        needed = milliseconds % DAY_MILLISECONDS ? SECONDS : needed;
    }
    return needed;
}

void put_value(const ik_column *column, double value, detail shown, const output *out) {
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
