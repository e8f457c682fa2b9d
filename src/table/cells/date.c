/* Dates and times. strptime is no help: its names follow the locale, and it lets 31 February pass.
 */
#include "table/cells/cells.h"

static const char *const month_names[] = {"january",   "february", "march",    "april",
                                          "may",       "june",     "july",     "august",
                                          "september", "october",  "november", "december"};
static const char *const day_names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                        "friday", "saturday", "sunday"};

enum { DAY_SECONDS = 86400, FIRST_SHORT_YEAR = 69 /* as in POSIX: 69 is 1969, and 68 is 2068 */ };

typedef struct field {
    int value, digits; /* no digits if there is none */
} field;

static field take_field(ik_span *text) {
    field read = {0};
    for (; read.digits < 5 && ik_is_digit(ik_peek(text)); read.digits++)
        read.value = 10 * read.value + (*text->start++ - '0');
    return read;
}

/* Takes a name, or its first three or more letters. Returns its place from 1, or 0. */
static int take_name(ik_span *text, const char *const *names, int count) {
    int length = 0;
    while (length < 10 && text->start + length < text->end && ik_is_letter(text->start[length]))
        length++;
    for (int i = 0; length >= 3 && i < count; i++) {
        int same = 0;
        while (same < length && (text->start[same] | 32) == names[i][same])
            same++;
        if (same == length) {
            text->start += length;
            return i + 1;
        }
    }
    return 0;
}

static void skip_punctuation(ik_span *text) {
    while (ik_take_space(text) || ik_take(text, ",") || ik_take(text, ".") || ik_take(text, "-") ||
           ik_take(text, "/")) {
    }
}

static void skip_ordinal(ik_span *text) {
    (void)(ik_take(text, "st") || ik_take(text, "nd") || ik_take(text, "rd") ||
           ik_take(text, "th"));
}

static bool count_days(field year, field month, field day, int64_t *days) {
    static const int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits > 2 ||
        month.value < 1 || month.value > 12 || (year.digits == 4 && year.value < 1))
        return false;
    int y =
        year.digits == 4 ? year.value : year.value + (year.value < FIRST_SHORT_YEAR ? 2000 : 1900);
    bool leap = y % 4 == 0 && (y % 100 != 0 || y % 400 == 0);
    if (day.value < 1 || day.value > lengths[month.value - 1] + (leap && month.value == 2))
        return false;
    const int64_t before_1970 = 719162;
    int past = y - 1;
    *days = 365 * past + past / 4 - past / 100 + past / 400 - before_1970 + day.value - 1 +
            (leap && month.value > 2);
    for (int m = 1; m < month.value; m++)
        *days += lengths[m - 1];
    return true;
}

static const field first_day = {1, 1};

/* 2 Jan 2024, 02-Jan-24, 2024-Jan-02, January 2nd, 2024, Jan 2024. `before` is already taken. */
static bool take_named_date(ik_span *text, field before, int64_t *days) {
    skip_ordinal(text);
    if (before.digits)
        skip_punctuation(text);
    field month = {take_name(text, month_names, 12), 2};
    skip_punctuation(text);
    field after = take_field(text);
    if (before.digits == 4)
        return count_days(before, month, after.digits ? after : first_day, days);
    if (before.digits || after.digits == 4)
        return count_days(after, month, before.digits ? before : first_day, days);
    skip_ordinal(text);
    skip_punctuation(text);
    return count_days(take_field(text), month, after, days);
}

static bool take_date(ik_span *text, ik_date_order order, int64_t *days) {
    if (take_name(text, day_names, 7))
        skip_punctuation(text);
    field a = take_field(text);
    if (a.digits == 4 && (ik_take(text, "q") || ik_take(text, "-q") || ik_take(text, " q")))
        return count_days(a, (field){3 * take_field(text).value - 2, 2}, first_day, days);
    ik_span rest = *text;
    char mark[] = {ik_peek(text), '\0'};
    bool marked = a.digits && *mark && strchr("-/.", *mark) && ik_take(&rest, mark);
    if (*mark == '.')
        ik_take_space(&rest);
    if (!marked || !ik_is_digit(ik_peek(&rest)))
        return take_named_date(text, a, days);
    *text = rest;
    field b = take_field(text);
    if (text->start == text->end) /* a month */
        return *mark != '.' && (a.digits == 4 ? b.digits == 2 && count_days(a, b, first_day, days)
                                              : b.digits == 4 && count_days(b, a, first_day, days));
    if (!ik_take(text, mark))
        return false;
    if (*mark == '.')
        ik_take_space(text);
    field c = take_field(text);
    if (a.digits == 4 || order == IK_DATES_YEAR_FIRST)
        return count_days(a, b, c, days);
    return order == IK_DATES_DAY_FIRST ? count_days(c, b, a, days) : count_days(c, a, b, days);
}

typedef struct clock_time {
    int64_t seconds;
    double fraction;
} clock_time;

static bool take_time(ik_span *text, clock_time *time) {
    field hour = take_field(text), minute = {0}, second = {0, 2};
    if (!hour.digits || !ik_take(text, ":"))
        return false;
    minute = take_field(text);
    time->fraction = 0;
    if (ik_take(text, ":")) {
        second = take_field(text);
        double whole = 0, scale = 1;
        if (ik_take(text, ".") || ik_take(text, ","))
            for (; ik_is_digit(ik_peek(text)) && scale < 1e15; scale *= 10)
                whole = 10 * whole + (*text->start++ - '0');
        time->fraction = whole / scale;
    }
    ik_span rest = *text;
    ik_take_space(&rest);
    bool morning = ik_take(&rest, "am") || ik_take(&rest, "a.m.");
    if (morning || ik_take(&rest, "pm") || ik_take(&rest, "p.m.")) {
        if (hour.value < 1 || hour.value > 12)
            return false;
        hour.value = hour.value % 12 + (morning ? 0 : 12);
        *text = rest;
    }
    time->seconds = 3600 * (int64_t)hour.value + 60 * minute.value + second.value;
    return minute.digits == 2 && minute.value < 60 && second.digits == 2 && second.value <= 60;
}

/* Z, UTC, GMT, +01, +0100 or +01:00, as seconds east. Names such as CST mean several zones. */
static bool take_zone(ik_span *text, int *offset) {
    ik_take_space(text);
    (void)(ik_take(text, "z") || ik_take(text, "utc") || ik_take(text, "gmt"));
    int sign = ik_take(text, "+") ? 1 : ik_take(text, "-") ? -1 : 0;
    if (!sign)
        return true;
    field hour = take_field(text), minute = {0, 2};
    if (hour.digits == 4) {
        minute.value = hour.value % 100;
        hour.value /= 100;
    } else if (ik_take(text, ":")) {
        minute = take_field(text);
    }
    *offset = sign * (3600 * hour.value + 60 * minute.value);
    return hour.digits && hour.value <= 14 && minute.digits == 2 && minute.value < 60;
}

bool ik_read_date(ik_span text, ik_date_order order, double *days) {
    int64_t day = 0;
    int offset = 0;
    clock_time time = {0};
    if (!take_date(&text, order, &day))
        return false;
    if (text.start < text.end) {
        ik_take(&text, ",");
        if (!ik_take(&text, "t") && !ik_take_space(&text))
            return false;
        while (ik_take_space(&text)) {
        }
        if (!take_time(&text, &time) || time.seconds > DAY_SECONDS || !take_zone(&text, &offset))
            return false;
    }
    *days = ((double)(day * DAY_SECONDS + time.seconds - offset) + time.fraction) / DAY_SECONDS;
    return text.start == text.end;
}

bool ik_read_time(ik_span text, double *hours) {
    clock_time time = {0};
    if (!take_time(&text, &time))
        return false;
    *hours = ((double)time.seconds + time.fraction) / 3600;
    return text.start == text.end;
}
