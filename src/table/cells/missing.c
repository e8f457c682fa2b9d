/* Cells that stand for no value. */
#include "table/cells/cells.h"

#include <math.h>

static const char *const missing_words[] = {
    "na",   "n/a", "n.a.",    "nan",     "-nan",  "nat",   "null",   "none",
    "<na>", "\\n", "?",       ".",       "-",     "--",    "\u2013", "\u2014",
    "#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"};

bool ik_is_missing(ik_span text) {
    char first = ik_peek(&text);
    if (ik_is_digit(first) || (ik_is_letter(first) && (first | 32) != 'n') ||
        (first == '-' && text.end - text.start > 1 && ik_is_digit(text.start[1])))
        return false;
    for (size_t i = 0; i < sizeof missing_words / sizeof *missing_words; i++)
        if (ik_is_word(text, missing_words[i]))
            return true;
    return text.start == text.end;
}

bool ik_is_marker(ik_span text, const char *markers) {
    for (const char *next = markers; next && *next; next += *next == ',') {
        ik_span marker = ik_trim_span((ik_span){next, strchrnul(next, ',')});
        next = strchrnul(next, ',');
        if (ik_compare_folded(text, marker, IK_FOLD_CODING) == 0)
            return true;
        ik_number wanted, found;
        if (!ik_read_number(marker, IK_DECIMAL_POINT, &wanted) || ik_has_unit(&wanted))
            continue;
        for (ik_decimal_mark mark = IK_DECIMAL_POINT; mark <= IK_DECIMAL_COMMA; mark++)
            if (ik_read_number(text, mark, &found) &&
                ik_number_value(&found) == ik_number_value(&wanted))
                return true;
    }
    return false;
}

/* ---- Markers that nobody has declared ---- */

static bool is_usual_marker(double value) {
    static const double sizes[] = {99,   99.9,   99.99,   999,   999.9,   999.99, 999.25,
                                   9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999};
    for (size_t i = 0; fabs(value) >= sizes[0] && i < sizeof sizes / sizeof *sizes; i++)
        if (fabs(value) == sizes[i])
            return value != 99;
    return value == -32768 || value == -32767;
}

enum { FEWEST_OTHERS = 3, FEWEST_OTHERS_FOR_A_POSITIVE = 10 };

double ik_find_missing_marker(const double *values, int64_t count, int64_t stride) {
    double low = INFINITY, high = -INFINITY, lowest = 0, highest = 0;
    int64_t others = 0, repeats = 0;
    for (int64_t i = 0; values && i < count; i++) {
        double value = values[i * stride];
        if (is_usual_marker(value)) {
            repeats = value > highest ? 1 : repeats + (value == highest);
            lowest = value < lowest ? value : lowest;
            highest = value > highest ? value : highest;
        } else if (!isnan(value)) {
            low = value < low ? value : low;
            high = value > high ? value : high;
            others++;
        }
    }
    /* Among values that are never negative, -999 stands apart however wide their range is. */
    if (others >= FEWEST_OTHERS && lowest < 0 &&
        (low - lowest > 2 * (high - low) || (low >= 0 && lowest != -99)))
        return lowest;
    /* Prices and counts do end in nines, so a positive one needs more evidence. */
    bool far = high > low && highest - high > 20 * (high - low) && highest > 10 * high;
    return others >= FEWEST_OTHERS_FOR_A_POSITIVE && repeats > 1 && far ? highest : 0;
}
