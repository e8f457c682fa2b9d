#include "table/schema/steps.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

/* Dates and times are counted here in whole milliseconds, which a double holds exactly. */
static const double day = 86400e3, hour = 3600e3;

/* 0001-01-01 and 10000-01-01. */
static const double first_date = -719162 * 86400e3, end_of_dates = 2932897 * 86400e3;

/* Distinct values, ascending, with room for a number about each. */
typedef struct series {
    double *values, *scratch;
    int64_t count;
} series;

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

typedef struct usual {
    double value; /* the lower median */
    double share; /* of the values that equal it */
} usual;

/* Sorts the values. */
static usual usual_of(double *values, int64_t count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    usual found = {values[(count - 1) / 2], 0};
    for (int64_t i = 0; i < count; i++)
        found.share += values[i] == found.value;
    found.share /= (double)count;
    return found;
}

/* Leaves the gaps in `scratch`, which `values` may be. */
static usual usual_gap(const double *values, const series *past) {
    for (int64_t i = 0; i + 1 < past->count; i++)
        past->scratch[i] = values[i + 1] - values[i];
    return usual_of(past->scratch, past->count - 1);
}

/* ---- Numbers ---- */

/* To 14 digits of `size`. */
static double tidy(double value, double size) {
    double quantum = pow(10, floor(log10(fmax(size, fabs(value)))) - 13);
    if (!(quantum > 1e-290))
        return value;
    double per_unit = round(1 / quantum);
    return (quantum < 1 ? round(value * per_unit) / per_unit : round(value / quantum) * quantum) +
           0.0;
}

/* Values such as 1949.083 and 1949.167 are rounded, so the gaps near the median are averaged. */
static void continue_numbers(const series *past, double size, int64_t count, double *next) {
    double median = usual_gap(past->values, past).value, sum = 0, near = 0;
    for (int64_t i = 0; i + 1 < past->count; i++)
        if (fabs(past->scratch[i] - median) <= 0.15 * median) {
            sum += past->scratch[i];
            near++;
        }
    for (int64_t i = 0; i < count; i++)
        next[i] = tidy(past->values[past->count - 1] + (double)(i + 1) * sum / near, size);
}

/* ---- Dates ---- */

static double start_of_day(double moment) {
    return floor(moment / day) * day;
}

/* 0 is Monday. */
static int weekday(double moment) {
    return (int)(((int64_t)floor(moment / day) % 7 + 10) % 7);
}

static bool is_weekend(double moment) {
    return weekday(moment) >= 5;
}

/* Counted from January 1900. */
static double month_of(double moment) {
    struct tm parts = {0};
    gmtime_r(&(time_t){(time_t)floor(moment / 1000)}, &parts);
    return 12.0 * parts.tm_year + parts.tm_mon;
}

static double start_of_month(double month) {
    return 1000 * (double)timegm(&(struct tm){.tm_mon = (int)fmin(month, 1e6), .tm_mday = 1});
}

/* Where in its month a date falls: on a day, or on the last if the month is shorter; and then, if
 * `roll` is not 0, on the nearest weekday in that direction. */
typedef struct anchor {
    double day_of_month;
    int roll;
} anchor;

static double anchored(anchor rule, double month) {
    double date = fmin(start_of_month(month) + (rule.day_of_month - 1) * day,
                       start_of_month(month + 1) - day);
    while (rule.roll && is_weekend(date))
        date += rule.roll * day;
    return date;
}

static bool follows(const series *past, anchor rule) {
    for (int64_t i = 0; i < past->count; i++)
        if (start_of_day(past->values[i]) != anchored(rule, month_of(past->values[i])))
            return false;
    return true;
}

/* False unless the dates step by whole months: all by one rule, or else more evenly than by days.
 */
static bool continue_months(const series *past, usual gap, int64_t count, double *next) {
    double last = past->values[past->count - 1];
    if (gap.value < 27 * day)
        return false;
    for (int64_t i = 0; i < past->count; i++)
        past->scratch[i] = month_of(past->values[i]);
    usual months = usual_gap(past->scratch, past);
    for (int64_t i = 0; i < past->count; i++)
        past->scratch[i] =
            1 + floor((past->values[i] - start_of_month(month_of(past->values[i]))) / day);
    anchor rule = {usual_of(past->scratch, past->count).value, 0};
    const anchor rules[] = {{31, 0}, {past->scratch[past->count - 1], 0}, {31, -1}, {1, 1}};
    bool exact = false;
    for (size_t i = 0; i < sizeof rules / sizeof *rules && !exact; i++) {
        /* A few dates four weeks apart can be the first or last weekdays of months by chance. */
        exact = follows(past, rules[i]) && !(rules[i].roll && gap.share == 1);
        rule = exact ? rules[i] : rule;
    }
    if (months.value < 1 || (!exact && (months.share < 0.75 || months.share <= gap.share)))
        return false;
    for (int64_t i = 0; i < count; i++)
        next[i] = anchored(rule, month_of(last) + (double)(i + 1) * months.value) + last -
                  start_of_day(last);
    return true;
}

/* The dates pass over at least one weekend, and none is on one. */
static bool skips_weekends(const series *past) {
    for (int64_t i = 0; i < past->count; i++)
        if (is_weekend(past->values[i]))
            return false;
    return past->values[past->count - 1] > past->values[0] + (5 - weekday(past->values[0])) * day;
}

static void continue_moments(const series *past, bool dates, int64_t count, double *next) {
    usual gap = usual_gap(past->values, past);
    if (dates && continue_months(past, gap, count, next))
        return;
    bool weekdays = dates && gap.value <= day && skips_weekends(past);
    double moment = past->values[past->count - 1];
    for (int64_t i = 0; i < count; i++) {
        moment += gap.value;
        while (weekdays && is_weekend(moment))
            moment += day;
        next[i] = moment;
    }
}

ik_status ik_continue_column(ik_pool *pool, const ik_column *column, double *values, int64_t rows,
                             int64_t count, double *next) {
    bool numbers = column->kind == IK_CELL_NUMBER, dates = column->kind == IK_CELL_DATE;
    double unit = dates ? day : hour;
    series past = {.values = values};
    IK_TRY(IK_NEW(pool, past.scratch, rows));
    qsort(values, (size_t)rows, sizeof *values, ascending);
    double size = fmax(fabs(values[0]), fabs(values[rows - 1]));
    for (int64_t i = 0; i < rows; i++) {
        double value = numbers ? tidy(values[i], size) : round(values[i] * unit);
        if (!past.count || value != values[past.count - 1])
            values[past.count++] = value;
    }
    if (past.count < 2)
        return IK_FAIL(IK_ERR_VALUE, "'%.100s' has one value in the training rows%s, so no step",
                       column->name, numbers ? "" : ", to the millisecond");
    if (numbers) {
        continue_numbers(&past, size, count, next);
        return IK_OK;
    }
    if (!(values[0] >= first_date && values[past.count - 1] < end_of_dates))
        return IK_FAIL(IK_ERR_VALUE, "'%.100s' lies outside the years 1 to 9999", column->name);
    continue_moments(&past, dates, count, next);
    if (count && !(next[count - 1] < end_of_dates))
        return IK_FAIL(IK_ERR_VALUE, "%" PRId64 " steps take '%.100s' past the year 9999", count,
                       column->name);
    for (int64_t i = 0; i < count; i++)
        next[i] /= unit;
    return IK_OK;
}
