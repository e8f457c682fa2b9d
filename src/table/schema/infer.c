/* What a column's cells suggest about its kind, and what it should remember of them. */
#include "table/schema/schema.h"

#include <math.h>

/* A column's cells, and what is known of how they are written. */
typedef struct sample {
    const char *const *cells;
    int64_t count;
    ik_notation notation;
} sample;

/* Empty for a cell that is marked as missing. */
static ik_span text_at(const sample *from, int64_t row) {
    ik_span text = ik_trim(from->cells[row]);
    return ik_is_marker(text, from->notation.missing) ? ik_trim(NULL) : text;
}

static bool number_at(const sample *from, int64_t row, ik_number *number) {
    return ik_read_any_number(text_at(from, row), from->notation.decimal_mark, number);
}

/* ---- Numbers ---- */

static bool is_among(ik_span unit, const char *const *words) {
    for (; *words; words++)
        if (ik_is_word(unit, *words))
            return true;
    return false;
}

/* Units that multiply a number, and those that may: 5 m is a length, but 5m can be five million. */
static const char *const magnitudes[] = {
    "%",        "\u2030",  "bn",      "mn",       "mio",      "mrd",      "mln",    "mil",
    "bil",      "tn",      "tsd",     "lakh",     "crore",    "cr",       "\u4e07", "\u4ebf",
    "thousand", "million", "billion", "millions", "billions", "trillion", NULL};
static const char *const magnitudes_or_units[] = {"k",       "m",       "mm", "b",  "t",
                                                  "k\u20ac", "m\u20ac", "k$", "m$", NULL};

/* The unit that most numbers carry, if there is one: Boyer and Moore's vote. *labels says that the
 * cells are such as 1st and 2nd, or 3A and 4B, and so no numbers at all. */
static ik_span usual_unit(const sample *from, bool *labels) {
    ik_span leader = ik_trim(NULL);
    ik_number number;
    int64_t lead = 0;
    bool mixed = false, all_suffixed = true, all_magnitudes = true;
    for (int64_t i = 0; i < from->count; i++) {
        if (!number_at(from, i, &number))
            continue;
        leader = lead ? leader : number.unit;
        bool differs = ik_compare_folded(leader, number.unit, IK_FOLD_CODING);
        lead += differs ? -1 : 1;
        mixed |= differs;
        all_magnitudes = all_magnitudes && is_among(number.unit, magnitudes_or_units);
        all_suffixed = all_suffixed && ik_has_unit(&number) && !number.has_mark &&
                       ik_is_letter(*number.unit.start) && number.unit.start > from->cells[i] &&
                       ik_is_digit(number.unit.start[-1]);
    }
    *labels = mixed && all_suffixed && !all_magnitudes;
    return leader;
}

enum { HIGHEST_GRADE = 20 };

static int32_t reading_of_numbers(const sample *from, const char *unit) {
    ik_decimal_mark mark = from->notation.decimal_mark;
    bool whole = true, large = false, bare = false, attached = false, grades = !unit;
    ik_number number;
    for (int64_t i = 0; i < from->count; i++) {
        if (!number_at(from, i, &number))
            continue;
        double value = ik_number_value(&number);
        whole = whole && value == floor(value);
        large |= fabs(value) >= 1000;
        bare |= !ik_has_unit(&number) && value != 0;
        attached |= ik_has_unit(&number) && number.unit.start > from->cells[i] &&
                    ik_is_digit(number.unit.start[-1]);
        grades = grades && fabs(value) <= HIGHEST_GRADE && (value >= 0 || number.minus_follows);
    }
    /* Beside bare numbers, any one letter could be a prefix such as G or n. */
    ik_span name = ik_trim(unit);
    bool letter = (ik_span_length(name) == 1 && ik_is_letter(*name.start)) ||
                  ik_is_word(name, "\u00b5") || ik_is_word(name, "\u03bc");
    bool scaled = is_among(name, magnitudes) || (letter && bare) ||
                  (is_among(name, magnitudes_or_units) && (bare || attached || *name.start == 'k'));
    return (mark != IK_DECIMAL_COMMA) * IK_READING_POINT |
           (mark != IK_DECIMAL_POINT) * IK_READING_COMMA | whole * IK_READING_WHOLE |
           large * IK_READING_THOUSANDS | scaled * IK_READING_UNIT_NEEDED |
           (grades && whole) * IK_READING_GRADES;
}

/* ---- Dates ---- */

enum { CENTURY = 100, CLEAR_GAP = 5, YEARS_AHEAD = 10 };

/* How many years back from `year` the nearest one seen is, going round. */
static int gap_before(const bool seen[CENTURY], int year) {
    int gap = 1;
    while (!seen[(year + CENTURY - gap) % CENTURY])
        gap++;
    return gap;
}

/* The earliest of some years of two digits: by POSIX's rule if that keeps them together, and else
 * the one after their widest gap. 0 if that is in doubt. */
static int start_of_run(const bool seen[CENTURY]) {
    int start = IK_FIRST_SHORT_YEAR;
    while (!seen[start % CENTURY])
        start++;
    int usual = gap_before(seen, start % CENTURY), widest = usual, after = start % CENTURY;
    for (int year = 0; year < CENTURY; year++)
        if (seen[year] && gap_before(seen, year) > widest) {
            widest = gap_before(seen, year);
            after = year;
        }
    if (widest >= CLEAR_GAP && widest > 2 * usual)
        return 1900 + after;
    return usual == widest && usual >= CLEAR_GAP ? start : 0;
}

/* A hundred years around the column's, with room to forecast. */
static int century_around(int first, int last) {
    int start = (first + last) / 2 - CENTURY / 2;
    start = start + CENTURY > last + YEARS_AHEAD ? start : last + YEARS_AHEAD + 1 - CENTURY;
    return start < 1 ? 1 : start > IK_LAST_FIRST_YEAR ? IK_LAST_FIRST_YEAR : start;
}

static ik_status describe_dates(const sample *from, ik_column *column) {
    ik_date_order order = from->notation.date_order;
    bool seen[CENTURY] = {false}, any_short = false;
    int first = INT32_MAX, last = 0;
    for (int64_t i = 0; i < from->count; i++) {
        ik_date date;
        if (!ik_read_date(text_at(from, i), order ? order : IK_DATES_DAY_FIRST, &date) ||
            (date.has_order && date.short_year && !order))
            continue;
        column->date_order = date.has_order ? (int32_t)order : column->date_order;
        if (date.short_year) {
            any_short = seen[date.year] = true;
        } else {
            first = date.year < first ? date.year : first;
            last = date.year > last ? date.year : last;
        }
    }
    column->first_year = from->notation.first_year;
    if (column->first_year || (!last && !any_short))
        return IK_OK;
    if (last) {
        column->first_year = century_around(first, last);
        return IK_OK;
    }
    first = start_of_run(seen);
    if (!first)
        return IK_FAIL(IK_ERR_VALUE,
                       "the column '%.100s' is ambiguous: its years of two digits could start in "
                       "several places",
                       column->name);
    int start = century_around(first, first + CENTURY - gap_before(seen, first % CENTURY));
    column->first_year = start < first ? start : first;
    return IK_OK;
}

/* ---- Times ---- */

/* Times that all have seconds and stay under this many hours are durations, not times of day. */
static const double longest_race = 8;

static int32_t reading_of_times(const sample *from) {
    if (from->notation.time_form)
        return from->notation.time_form == IK_TIMES_HOURS ? IK_READING_HOURS : IK_READING_MINUTES;
    bool two = false, three = false;
    double longest = 0;
    ik_time time;
    for (int64_t i = 0; i < from->count; i++)
        if (ik_read_time(text_at(from, i), &time)) {
            *(time.has_three_fields ? &three : &two) = true;
            longest = fmax(longest, time.hours);
        }
    if (three)
        return two || longest < longest_race ? IK_READING_TIMES : IK_READING_HOURS;
    return IK_READING_HOURS | (longest > 24) * IK_READING_TWO_FIELDS;
}

/* ---- Kinds ---- */

static ik_status describe(ik_pool *pool, const sample *from, ik_inference how, ik_column *column) {
    int64_t kinds[IK_CELL_MISSING + 1] = {0};
    for (int64_t i = 0; i < from->count; i++)
        kinds[ik_cell_classify_with(from->cells[i], from->notation.missing)]++;
    int64_t filled = from->count - kinds[IK_CELL_MISSING];
    if (filled == 0)
        return IK_FAIL(IK_ERR_VALUE, "the column '%.100s' has no values", column->name);
    bool labels = false;
    ik_span unit = 2 * kinds[IK_CELL_NUMBER] >= filled ? usual_unit(from, &labels) : ik_trim(NULL);
    kinds[IK_CELL_NUMBER] *= !labels;
    column->kind = IK_CELL_CATEGORY;
    for (int kind = IK_CELL_TIME; how != IK_INFER_CATEGORY && kind >= IK_CELL_NUMBER; kind--)
        if (2 * kinds[kind] >= filled)
            column->kind = kind;
    if (column->kind == IK_CELL_CATEGORY)
        return ik_list_categories(pool, from->cells, from->count, how, column);
    if (column->kind == IK_CELL_DATE)
        return describe_dates(from, column);
    if (column->kind == IK_CELL_NUMBER && unit.start != unit.end)
        IK_TRY(ik_copy_span(pool, unit, &column->unit));
    column->reading = column->kind == IK_CELL_TIME ? reading_of_times(from)
                                                   : reading_of_numbers(from, column->unit);
    return IK_OK;
}

ik_status ik_schema_infer(ik_schema *schema, const char *name, const char *const *cells,
                          int64_t count, const ik_notation *notation, ik_inference how) {
    sample from = {cells, count, {0}};
    if (!schema || !name)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", schema ? "name" : "schema");
    IK_TRY(ik_check_cells(cells, count));
    IK_TRY(ik_read_notation(notation, &from.notation));
    ik_pool pool = {0};
    const char *missing = from.notation.missing;
    ik_column column = {sizeof column, .name = name,
                        .missing = missing && *missing ? missing : NULL};
    ik_status status = describe(&pool, &from, how, &column);
    return ik_pool_release(&pool, status == IK_OK ? ik_schema_add(schema, &column) : status);
}
