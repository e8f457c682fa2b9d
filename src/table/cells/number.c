/* Numbers as spreadsheets print them: -1,234.5   1.234,5   1 234   (12.5)   $3   4 kg   1E+03 */
#include "table/cells/cells.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_DIGITS = 80, EXACT_DIGITS = 15, EXACT_POWER = 22, LONGEST_UNIT = 12 };

static const char *const currencies[] = {"$", "\u20ac", "\u00a3", "\u00a5", "\u20b9", "r$"};

/* The value is digits * 10^exponent. */
typedef struct decimal {
    char digits[MOST_DIGITS + 32];
    int count;
    int64_t exponent;
} decimal;

static int64_t take_digits(ik_span *text, decimal *number, bool fraction) {
    const char *start = text->start;
    for (; ik_is_digit(ik_peek(text)); text->start++) {
        bool room = number->count < MOST_DIGITS;
        if (room && (number->count || *text->start != '0'))
            number->digits[number->count++] = *text->start;
        number->exponent += !room - fraction;
    }
    return text->start - start;
}

/* Takes a separator of thousands that a digit follows. Returns its kind, or 0. */
static char take_group_mark(ik_span *text, ik_decimal_mark mark) {
    ik_span rest = *text;
    char other = mark == IK_DECIMAL_POINT ? ',' : '.', kind = 0;
    if (ik_take(&rest, (char[]){other, '\0'}))
        kind = other;
    else if (ik_take(&rest, "'") || ik_take(&rest, "\u2019"))
        kind = '\'';
    else if ((unsigned char)ik_peek(&rest) >= ' ' && ik_take_space(&rest))
        kind = ' ';
    if (!kind || !ik_is_digit(ik_peek(&rest)))
        return 0;
    *text = rest;
    return kind;
}

/* Groups have three digits, or in India two before the last. */
static bool take_whole_part(ik_span *text, ik_decimal_mark mark, decimal *number, bool *any) {
    bool leading_zero = ik_peek(text) == '0';
    int64_t first = take_digits(text, number, false), last = 3;
    *any = first > 0;
    char kind = first ? take_group_mark(text, mark) : 0;
    if (kind && (first > 3 || leading_zero))
        return false;
    for (char next = kind; next; next = take_group_mark(text, mark)) {
        last = take_digits(text, number, false);
        if (next != kind || !(last == 3 || (last == 2 && kind == ',' && first <= 2)))
            return false;
    }
    return last == 3;
}

static bool take_minus(ik_span *text) {
    return ik_take(text, "-") || ik_take(text, "\u2212") || ik_take(text, "\u2013");
}

/* Fortran writes D for E, always with a sign. */
static void take_exponent(ik_span *text, decimal *number) {
    ik_span rest = *text;
    bool fortran = ik_take(&rest, "d");
    if (!fortran && !ik_take(&rest, "e"))
        return;
    bool negative = take_minus(&rest), has_sign = negative || ik_take(&rest, "+");
    if (!ik_is_digit(ik_peek(&rest)) || (fortran && !has_sign))
        return;
    int64_t power = 0;
    for (; ik_is_digit(ik_peek(&rest)); rest.start++)
        power = power < INT32_MAX ? 10 * power + (*rest.start - '0') : power;
    number->exponent += negative ? -power : power;
    *text = rest;
}

/* Correctly rounded. strtod sees no decimal mark, so the locale cannot matter. */
static double value_of(decimal *number) {
    static const double powers[EXACT_POWER + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (number->count == 0)
        return 0;
    if (number->count > EXACT_DIGITS || llabs(number->exponent) > EXACT_POWER) {
        snprintf(number->digits + number->count, sizeof number->digits - MOST_DIGITS, "e%" PRId64,
                 number->exponent);
        return strtod(number->digits, NULL);
    }
    int64_t whole = 0;
    for (int i = 0; i < number->count; i++)
        whole = 10 * whole + (number->digits[i] - '0');
    return number->exponent < 0 ? (double)whole / powers[-number->exponent]
                                : (double)whole * powers[number->exponent];
}

static ik_span take_currency(ik_span *text) {
    ik_span unit = {text->start, text->start};
    for (size_t i = 0; !ik_is_digit(ik_peek(text)) && i < sizeof currencies / sizeof *currencies;
         i++)
        if (ik_take(text, currencies[i])) {
            unit.end = text->start;
            ik_take_space(text);
            break;
        }
    return unit;
}

static bool is_unit(ik_span text) {
    for (const char *c = text.start; c < text.end; c++)
        if (!ik_is_letter(*c) && !(*c & 0x80) && *c != '%' && *c != '$' &&
            !(*c == '/' && c > text.start))
            return false;
    /* Full-width digits and the typographic minus are parts of a number. */
    return ik_span_length(text) <= LONGEST_UNIT &&
           !ik_take(&(ik_span){text.start, text.end}, "\xef\xbc") && !take_minus(&text);
}

bool ik_read_number(ik_span text, ik_decimal_mark mark, ik_number *number) {
    decimal read;
    read.count = 0;
    read.exponent = 0;
    int signs = 0;
    bool plus = ik_take(&text, "+"), any = false;
    signs += take_minus(&text);
    number->unit = take_currency(&text);
    if (text.start == text.end)
        return false;
    if (text.end[-1] == '-' || (text.end[-1] == ')' && ik_take(&text, "("))) {
        text.end--;
        signs++;
    }
    if (number->unit.start == number->unit.end)
        number->unit = take_currency(&text);
    signs += take_minus(&text);
    if (signs + plus > 1 || !take_whole_part(&text, mark, &read, &any))
        return false;
    if (ik_take(&text, mark == IK_DECIMAL_POINT ? "." : ","))
        any |= take_digits(&text, &read, true) > 0;
    if (!any)
        return false;
    if (text.start < text.end)
        take_exponent(&text, &read);
    if (text.start < text.end) {
        ik_take_space(&text);
        if (number->unit.start != number->unit.end || !is_unit(text))
            return false;
        number->unit = text;
    }
    number->value = signs ? -value_of(&read) : value_of(&read);
    return true;
}
