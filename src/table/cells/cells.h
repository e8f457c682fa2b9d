/* Reading one cell's text. */
#ifndef IK_TABLE_CELLS_H
#define IK_TABLE_CELLS_H

#include "runtime/status.h"

#include <isokern/schema.h>

#include <locale.h>
#include <string.h>

/* Text that need not end in a NUL. Readers take from its front. */
typedef struct ik_span {
    const char *start, *end;
} ik_span;

static inline int ik_span_length(ik_span text) {
    return text.end - text.start < INT32_MAX ? (int)(text.end - text.start) : INT32_MAX;
}

/* For "%.*s" in a message: at most 60 bytes, of whole characters. */
int ik_span_shown(ik_span text);
#define IK_SHOW(text) ik_span_shown(text), (text).start

static inline char ik_peek(const ik_span *text) {
    return text->start < text->end ? *text->start : '\0';
}

static inline bool ik_is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool ik_is_letter(char c) {
    return (c | 32) >= 'a' && (c | 32) <= 'z';
}

/* Takes `word`, in either case if it is ASCII; `word` is in lower case. */
static inline bool ik_take(ik_span *text, const char *word) {
    const char *next = text->start;
    for (; *word; word++, next++)
        if (next == text->end || (ik_is_letter(*next) ? *next | 32 : *next) != *word)
            return false;
    text->start = next;
    return true;
}

/* Takes one space of any kind. */
bool ik_take_space(ik_span *text);

/* Without the spaces around it. NULL is empty. */
ik_span ik_trim(const char *cell);

/* The same for text that need not end in a NUL. */
ik_span ik_trim_span(ik_span text);

/* Whether the text is `word`, as ik_take matches it. */
static inline bool ik_is_word(ik_span text, const char *word) {
    return ik_take(&text, word) && text.start == text.end;
}

/* What two spellings may differ in and still be equal. Each level includes those before it. */
typedef enum ik_folding { IK_FOLD_CODING, IK_FOLD_CASE, IK_FOLD_NAME } ik_folding;

/* Orders trimmed texts by their folded characters. */
int ik_compare_folded(ik_span a, ik_span b, ik_folding folding);

/* ---- The functions below take trimmed text. ---- */

/* Empty, or a usual word for a missing cell. */
bool ik_is_missing(ik_span text);

/* One of `markers`, which may be NULL. A number matches however it is written. */
bool ik_is_marker(ik_span text, const char *markers);

enum { IK_LONGEST_NUMBER = 512 };

typedef struct ik_number {
    ik_span unit;                       /* empty if it has none */
    bool has_mark;                      /* a point or a comma, for decimals or thousands */
    bool minus_follows;                 /* as in 12.5- */
    int decimals;                       /* digits after the decimal mark */
    char plain[IK_LONGEST_NUMBER + 16]; /* as C writes it */
} ik_number;

/* `mark` is the point or the comma. */
bool ik_read_number(ik_span text, ik_decimal_mark mark, ik_number *number);

/* By `mark`, or failing that by the other. An unknown one tries the point first. */
bool ik_read_any_number(ik_span text, ik_decimal_mark mark, ik_number *number);

/* The C locale, whatever the program has chosen. */
locale_t ik_plain_locale(void);

/* Infinite if it is too large for a double. */
double ik_number_value(const ik_number *number);

static inline bool ik_has_unit(const ik_number *number) {
    return number->unit.start != number->unit.end;
}

enum {
    IK_ALL_ORDERS = 1 << IK_DATES_DAY_FIRST | 1 << IK_DATES_MONTH_FIRST | 1 << IK_DATES_YEAR_FIRST,
    IK_FIRST_SHORT_YEAR = 1969 /* as in POSIX */
};

typedef struct ik_date {
    int year, month, day;
    bool short_year; /* `year` has just two digits */
    bool has_order;  /* it was read by the order given, as 01/02/03 is */
    int64_t seconds; /* since midnight UTC */
    double fraction;
} ik_date;

/* `order` is not unknown. */
bool ik_read_date(ik_span text, ik_date_order order, ik_date *date);

static inline bool ik_same_day(const ik_date *a, const ik_date *b) {
    return a->year == b->year && a->month == b->month && a->day == b->day;
}

/* A bit, 1 << order, for each order in which the text is a date. */
int ik_date_orders(ik_span text);

/* Since 1970. A short year lies in the hundred years from `first_year`. */
double ik_date_days(const ik_date *date, int first_year);

typedef struct ik_time {
    double hours;
    bool has_three_fields;
    ik_time_form form; /* of two fields: what they show by themselves, as 9:30 PM and 9:30.5 do */
} ik_time;

/* Two fields that show nothing are read as hours and minutes. */
bool ik_read_time(ik_span text, ik_time *time);

#endif
