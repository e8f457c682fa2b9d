/* Dates and times. strptime is no help: its names follow the locale, and it lets 31 February pass.
 */
#include "table/cells/cells.h"

#include <time.h>

static const char *const month_names[] = {"january",   "february", "march",    "april",
                                          "may",       "june",     "july",     "august",
                                          "september", "october",  "november", "december"};
static const char *const day_names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                        "friday", "saturday", "sunday"};

enum { DAY_SECONDS = 86400, SHORTEST_MONTH = 28 };

typedef struct field {
    int value, digits; /* no digits if there is none */
} field;

static field take_digits(ik_span *text, int most) {
    field read = {0};
    for (; read.digits < most && ik_is_digit(ik_peek(text)); read.digits++)
        read.value = 10 * read.value + (*text->start++ - '0');
    return read;
}

static field take_field(ik_span *text) {
    return take_digits(text, 5);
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

static struct tm midnight_of(const ik_date *date, int first_year) {
    int year =
        date->short_year ? first_year + (date->year + 100 - first_year % 100) % 100 : date->year;
    return (struct tm){.tm_year = year - 1900, .tm_mon = date->month - 1, .tm_mday = date->day};
}

/* False if there is no such day. */
static bool set_day(field year, field month, field day, ik_date *date) {
    if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits > 2 ||
        month.value < 1 || month.value > 12 || day.value < 1 || (year.digits == 4 && !year.value))
        return false;
    *date = (ik_date){year.value, month.value, day.value, .short_year = year.digits == 2};
    if (day.value <= SHORTEST_MONTH)
        return true;
    struct tm parts = midnight_of(date, IK_FIRST_SHORT_YEAR);
    timegm(&parts);
    return parts.tm_mday == day.value;
}

static const field first_day = {1, 1};

/* 2 Jan 2024, 02-Jan-24, 2024-Jan-02, January 2nd, 2024, Jan 2024. `before` is already taken. */
static bool take_named_date(ik_span *text, field before, ik_date *date) {
    skip_ordinal(text);
    if (before.digits)
        skip_punctuation(text);
    field month = {take_name(text, month_names, 12), 2};
    skip_punctuation(text);
    field after = take_field(text);
    if (before.digits == 4)
        return set_day(before, month, after.digits ? after : first_day, date);
    if (before.digits || after.digits == 4)
        return set_day(after, month, before.digits ? before : first_day, date);
    skip_ordinal(text);
    skip_punctuation(text);
    return set_day(take_field(text), month, after, date);
}

static bool take_date(ik_span *text, ik_date_order order, ik_date *date) {
    if (take_name(text, day_names, 7))
        skip_punctuation(text);
    field a = take_field(text);
    if (a.digits == 4 && (ik_take(text, "q") || ik_take(text, "-q") || ik_take(text, " q")))
        return set_day(a, (field){3 * take_field(text).value - 2, 2}, first_day, date);
    ik_span rest = *text;
    char mark[] = {ik_peek(text), '\0'};
    bool marked = a.digits && *mark && strchr("-/.", *mark) && ik_take(&rest, mark);
    if (*mark == '.')
        ik_take_space(&rest);
    if (!marked || !ik_is_digit(ik_peek(&rest)))
        return take_named_date(text, a, date);
    *text = rest;
    field b = take_field(text);
    if (text->start == text->end) /* a month */
        return *mark != '.' && (a.digits == 4 ? b.digits == 2 && set_day(a, b, first_day, date)
                                              : b.digits == 4 && set_day(b, a, first_day, date));
    if (!ik_take(text, mark))
        return false;
    if (*mark == '.')
        ik_take_space(text);
    field c = take_field(text);
    bool valid = a.digits == 4 || order == IK_DATES_YEAR_FIRST ? set_day(a, b, c, date)
                 : order == IK_DATES_DAY_FIRST                 ? set_day(c, b, a, date)
                                                               : set_day(c, a, b, date);
    date->has_order = a.digits != 4;
    return valid;
}

typedef struct clock_time {
    int64_t seconds;
    double fraction; /* of the last field */
    bool has_seconds, has_fraction, has_meridiem;
} clock_time;

static void take_fraction(ik_span *text, clock_time *time) {
    ik_span digits = *text;
    if (!ik_take(text, ".") && !ik_take(text, ","))
        return;
    while (ik_is_digit(ik_peek(text)))
        text->start++;
    digits.end = text->start;
    ik_number number;
    time->has_fraction = ik_read_any_number(digits, IK_DECIMAL_POINT, &number);
    time->fraction = time->has_fraction ? ik_number_value(&number) : 0;
}

static bool set_time(field hour, field minute, field second, clock_time *time) {
    time->seconds = 3600 * (int64_t)hour.value + 60 * minute.value + second.value;
    return minute.digits == 2 && minute.value < 60 && second.digits == 2 && second.value <= 60;
}

static bool take_time(ik_span *text, clock_time *time) {
    field hour = take_field(text);
    if (!hour.digits || !ik_take(text, ":"))
        return false;
    field minute = take_field(text);
    time->has_seconds = ik_take(text, ":");
    field second = time->has_seconds ? take_field(text) : (field){0, 2};
    take_fraction(text, time);
    ik_span rest = *text;
    ik_take_space(&rest);
    bool morning = ik_take(&rest, "am") || ik_take(&rest, "a.m.");
    time->has_meridiem = morning || ik_take(&rest, "pm") || ik_take(&rest, "p.m.");
    if (time->has_meridiem) {
        if (hour.value < 1 || hour.value > 12)
            return false;
        hour.value = hour.value % 12 + (morning ? 0 : 12);
        *text = rest;
    }
    return set_time(hour, minute, second, time);
}

/* 1430 or 143000. */
static bool take_compact_time(ik_span *text, clock_time *time) {
    field hour = take_digits(text, 2), minute = take_digits(text, 2), second = take_digits(text, 2);
    time->has_seconds = second.digits > 0;
    take_fraction(text, time);
    return set_time(hour, minute, time->has_seconds ? second : (field){0, 2}, time);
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

static int count_digits(ik_span text) {
    return take_digits(&text, 9).digits;
}

/* 20240131, and what parts it from its time. Without a time it is a plain number. */
static bool take_compact_date(ik_span *text, ik_date *date) {
    field year = take_digits(text, 4), month = take_digits(text, 2), day = take_digits(text, 2);
    return set_day(year, month, day, date) &&
           (ik_take(text, ":") || ik_take(text, "_") || ik_take(text, "t") || ik_take_space(text));
}

bool ik_read_date(ik_span text, ik_date_order order, ik_date *date) {
    bool compact = count_digits(text) == 8;
    if (!(compact ? take_compact_date(&text, date) : take_date(&text, order, date)))
        return false;
    if (!compact && text.start == text.end)
        return true;
    if (!compact) {
        ik_take(&text, ",");
        if (!ik_take(&text, "t") && !ik_take_space(&text))
            return false;
    }
    while (ik_take_space(&text)) {
    }
    int offset = 0;
    clock_time time = {0};
    if (!(count_digits(text) >= 4 ? take_compact_time : take_time)(&text, &time) ||
        (time.has_fraction && !time.has_seconds) || time.seconds > DAY_SECONDS ||
        !take_zone(&text, &offset))
        return false;
    date->seconds = time.seconds - offset;
    date->fraction = time.fraction;
    return text.start == text.end;
}

int ik_date_orders(ik_span text) {
    int orders = 0;
    ik_date date;
    for (ik_date_order order = IK_DATES_DAY_FIRST; order <= IK_DATES_YEAR_FIRST; order++) {
        if (!ik_read_date(text, order, &date))
            continue;
        if (!date.has_order)
            return IK_ALL_ORDERS;
        orders |= 1 << order;
    }
    return orders;
}

double ik_date_days(const ik_date *date, int first_year) {
    struct tm parts = midnight_of(date, first_year);
    return ((double)(timegm(&parts) + date->seconds) + date->fraction) / DAY_SECONDS;
}

bool ik_read_time(ik_span text, ik_time *time) {
    clock_time read = {0};
    bool negative = ik_take(&text, "-");
    if (!take_time(&text, &read))
        return false;
    /* Seconds have fractions, and minutes do not. */
    bool minutes = read.has_fraction && !read.has_seconds;
    double seconds = (double)read.seconds + read.fraction * (minutes ? 60 : 1);
    *time = (ik_time){(negative ? -seconds : seconds) / 3600, read.has_seconds,
                      minutes             ? IK_TIMES_MINUTES
                      : read.has_meridiem ? IK_TIMES_HOURS
                                          : IK_TIMES_UNKNOWN};
    return text.start == text.end && !(read.has_meridiem && (minutes || negative));
}
