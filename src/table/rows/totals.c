/* A row is a total by its label, if that occurs nowhere else, or by its numbers, if chance could
 * not have made them add up. */
#include "table/rows/totals.h"

#include "table/cells/cells.h"

#include <math.h>

/* Totals come from spreadsheets, so longer tables than theirs are judged by labels alone. */
enum { TOP_ROWS = 3, BOTTOM_ROWS = 6, EDGE_ROWS = TOP_ROWS + BOTTOM_ROWS, MOST_ADDED = 1 << 20 };
enum { FEWEST_UNDER_A_LABEL = 2, FEWEST_TO_TRUST_A_SUM = 5, LONGEST_LABEL = 40 };

/* ---- Labels ---- */

/* Those from "subtotal" on are also names and values, so they need more evidence. */
static const char *const labels[] = {
    "total",        "totals",       "grand total",  "sum",
    "summe",        "gesamt",       "insgesamt",    "totaal",
    "totale",       "suma",         "somme",        "\u0418\u0442\u043e\u0433\u043e",
    "\u5408\u8ba1", "\u5408\u8a08", "average",      "mean",
    "avg",          "mittelwert",   "durchschnitt", "moyenne",
    "subtotal",     "all",          "overall",      "min",
    "max",          "minimum",      "maximum",      "median",
    "std",          "sd",           "stdev",        "count"};

enum {
    LABELS = sizeof labels / sizeof *labels,
    FIRST_WEAK_LABEL = 20,
    LONGER_LABEL = LABELS,
    NO_LABEL
};

/* Its place in the list; or a longer one, such as "Total sales"; or none. */
static int label_of(const char *cell) {
    ik_span text = ik_trim(cell);
    if (text.start == text.end || ik_span_length(text) > LONGEST_LABEL)
        return NO_LABEL;
    text.end -= text.end[-1] == ':' || text.end[-1] == '.';
    char first = ik_is_letter(*text.start) ? (char)(*text.start | 32) : *text.start;
    for (int i = 0; i < LABELS; i++)
        if (*labels[i] == first && ik_is_word(text, labels[i]))
            return i;
    return ik_take(&text, "total ") || ik_take(&text, "sum of ") ? LONGER_LABEL : NO_LABEL;
}

int32_t ik_cell_says_total(const char *cell) {
    return label_of(cell) != NO_LABEL;
}

/* ---- Streaming ---- */

typedef struct value {
    double number; /* NaN if there is none */
    int decimals;
} value;

typedef struct edge_row {
    int64_t index;
    int label;
    bool label_leads;     /* no other cell comes before it */
    bool label_misplaced; /* it stands among numbers or dates, so the row cannot be data */
    ik_excerpt excerpt;
    value *values;
} edge_row;

typedef struct sums {
    double sum, low, high;
    int64_t count;
} sums;

struct ik_totals {
    const ik_layout *layout;
    const char *missing;
    int64_t rows, filled_rows, label_counts[NO_LABEL + 1];
    edge_row edges[EDGE_ROWS]; /* the first rows that are not empty, then a ring of the latest */
    value *values;
    sums *middle, *body; /* of each column: over the rows between the edges, and scratch */
};

ik_status ik_totals_new(const ik_layout *layout, const char *missing, ik_totals **made) {
    IK_TRY(IK_ZEROS(*made, 0));
    ik_totals *totals = *made;
    *totals = (ik_totals){layout, .missing = missing};
    IK_TRY(IK_ZEROS(totals->values, EDGE_ROWS * layout->columns));
    IK_TRY(IK_ZEROS(totals->middle, layout->columns));
    IK_TRY(IK_ZEROS(totals->body, layout->columns));
    for (int i = 0; i < EDGE_ROWS; i++)
        totals->edges[i].values = totals->values + i * layout->columns;
    return IK_OK;
}

void ik_totals_free(ik_totals *totals) {
    if (!totals)
        return;
    free(totals->values);
    free(totals->middle);
    free(totals->body);
    free(totals);
}

static void add_row(sums *columns, const edge_row *row, int64_t count) {
    for (int64_t k = 0; k < count; k++) {
        double number = row->values[k].number;
        sums *to = &columns[k];
        if (isnan(number))
            continue;
        to->sum += number;
        to->low = !to->count || number < to->low ? number : to->low;
        to->high = !to->count || number > to->high ? number : to->high;
        to->count++;
    }
}

/* The nth row that is not empty, which must be near an end. */
static edge_row *edge_at(ik_totals *totals, int64_t n) {
    return &totals->edges[n < TOP_ROWS ? n : TOP_ROWS + (n - TOP_ROWS) % BOTTOM_ROWS];
}

static void read_values(const ik_totals *totals, const ik_grid *rows, edge_row *edge) {
    for (int64_t k = 0; k < totals->layout->columns; k++) {
        const ik_column_shape *shape = &totals->layout->shapes[k];
        ik_number number;
        ik_span text = ik_trim(
            shape->kind == IK_CELL_NUMBER ? ik_grid_cell(rows, rows->row_count - 1, k) : "");
        bool read = text.start < text.end &&
                    ik_read_any_number(text, shape->decimal_mark, &number) &&
                    !ik_is_marker(text, totals->missing);
        edge->values[k] =
            read ? (value){ik_number_value(&number), number.decimals} : (value){NAN, 0};
    }
}

void ik_totals_add(ik_totals *totals, const ik_grid *rows, ik_record raw) {
    int64_t row = rows->row_count - 1, index = totals->rows++, filled = rows->rows[row].filled;
    if (!filled)
        return;
    int64_t n = totals->filled_rows++, first = ik_first_filled(rows, row), column = first;
    edge_row *edge = edge_at(totals, n);
    if (n >= EDGE_ROWS && n < MOST_ADDED)
        add_row(totals->middle, edge, totals->layout->columns);
    if (n < MOST_ADDED)
        read_values(totals, rows, edge);
    /* An index or a date may come before the label. */
    column += ik_is_digit(*ik_grid_cell(rows, row, column)) && column + 1 < filled;
    const char *cell = ik_grid_cell(rows, row, column);
    edge->index = index;
    edge->label = ik_is_digit(*cell) ? NO_LABEL : label_of(cell);
    edge->label_leads = column == first;
    edge->label_misplaced = totals->layout->shapes[column].kind != IK_CELL_CATEGORY;
    totals->label_counts[edge->label]++;
    if (n < MOST_ADDED || edge->label != NO_LABEL)
        ik_take_excerpt(&edge->excerpt, raw, rows->rows[row].line);
}

/* ---- Judging ---- */

/* How a row's numbers compare with those of the body. */
typedef struct comparison {
    int64_t numbers, sums, means, exact_sums;
    bool towers;   /* a sum is far larger than anything in its column, even one that doubles */
    double chance; /* that values like the body's would be so near the sums */
} comparison;

static comparison compare(const ik_totals *totals, const edge_row *row) {
    comparison found = {.chance = 1};
    for (int64_t k = 0; totals->filled_rows <= MOST_ADDED && k < totals->layout->columns; k++) {
        const sums *body = &totals->body[k];
        double number = row->values[k].number;
        if (isnan(number) || !body->count)
            continue;
        /* What a sheet shows is rounded, in the total and in its terms. */
        double rounding = 0.501 * pow(10, -row->values[k].decimals) + 1e-9 * fabs(body->sum);
        double slack = fmax(rounding, 1e-3 * fabs(body->sum)), miss = fabs(number - body->sum);
        bool sum = miss <= slack && body->count > 1;
        found.numbers++;
        found.sums += sum;
        found.exact_sums += sum && miss <= rounding;
        found.means += !sum && fabs(number - body->sum / (double)body->count) <= rounding;
        found.towers |= sum && fabs(number) > 2.5 * fmax(fabs(body->low), fabs(body->high));
        if (sum && body->high > body->low)
            found.chance *=
                fmin(1, 2 * (miss <= rounding ? rounding : slack) / (body->high - body->low));
    }
    return found;
}

/* Whether `count` rows are totals. They start at the nth, next to the body, and go outwards by
 * `step`. The first that is plainly one vouches for those beyond it, such as averages. */
static bool are_totals(ik_totals *totals, int64_t n, int step, int count, int64_t body_rows,
                       const int64_t label_counts[]) {
    bool vouched = false, summed = false, awaits_sum = false;
    for (int i = 0; i < count; i++) {
        const edge_row *row = edge_at(totals, n + i * step);
        comparison c = compare(totals, row);
        bool labelled = row->label != NO_LABEL && label_counts[row->label] == 0;
        bool strong = labelled && row->label < FIRST_WEAK_LABEL;
        bool has_numbers = c.numbers || totals->filled_rows > MOST_ADDED;
        bool sum = body_rows >= FEWEST_TO_TRUST_A_SUM &&
                   (2 * (c.sums + c.means) > c.numbers ? c.towers || c.chance < 1e-6
                                                       : c.towers && c.chance < 0.05);
        bool mean = c.numbers && 2 * c.means > c.numbers;
        bool plain = sum || (labelled && row->label_leads && row->label_misplaced) ||
                     (labelled && c.towers) || (strong && c.sums + c.means > 0) ||
                     (strong && row->label_leads && step > 0 && has_numbers);
        if (!plain && !(vouched && labelled) && !mean)
            return false;
        /* A row of data can equal the averages, unless the sums show that it is no term of theirs.
         */
        awaits_sum =
            (awaits_sum || (!plain && !(vouched && labelled) && !summed)) && !(sum && c.exact_sums);
        summed |= sum;
        vouched |= plain;
    }
    return !awaits_sum;
}

static bool leaves_a_body(ik_totals *totals, int top, int bottom) {
    int64_t all = totals->filled_rows, columns = totals->layout->columns,
            label_counts[NO_LABEL + 1];
    if (all - top - bottom < FEWEST_UNDER_A_LABEL)
        return false;
    memcpy(totals->body, totals->middle, (size_t)columns * sizeof *totals->body);
    memcpy(label_counts, totals->label_counts, sizeof label_counts);
    for (int64_t n = 0; n < all;
         n = n + 1 == TOP_ROWS && all > EDGE_ROWS ? all - BOTTOM_ROWS : n + 1) {
        if (n >= top && n < all - bottom)
            add_row(totals->body, edge_at(totals, n), columns);
        else
            label_counts[edge_at(totals, n)->label]--;
    }
    return are_totals(totals, top - 1, -1, top, all - top - bottom, label_counts) &&
           are_totals(totals, all - bottom, 1, bottom, all - top - bottom, label_counts);
}

void ik_totals_finish(ik_totals *totals, const char *name, ik_notes *notes, int64_t *first,
                      int64_t *count) {
    int64_t all = totals->filled_rows;
    int top = 0, bottom = 0;
    for (int above = 0; above <= TOP_ROWS; above++)
        for (int below = 0; below <= BOTTOM_ROWS; below++)
            if (above + below > top + bottom && leaves_a_body(totals, above, below)) {
                top = above;
                bottom = below;
            }
    for (int i = 0; i < top + bottom; i++) {
        const ik_excerpt *row = &edge_at(totals, i < top ? i : all - top - bottom + i)->excerpt;
        ik_notes_add(notes, true,
                     "%.400s: the row '%s' (line %" PRId64 ") holds totals, and is left out", name,
                     row->text, row->line);
        totals->label_counts[edge_at(totals, i < top ? i : all - top - bottom + i)->label]--;
    }
    int64_t subtotals =
        totals->label_counts[label_of("total")] + totals->label_counts[label_of("subtotal")];
    if (subtotals)
        ik_notes_add(notes, true,
                     "%.400s: %" PRId64
                     " row%s labelled Total or Subtotal %s among the data, and kept",
                     name, subtotals, subtotals == 1 ? "" : "s", subtotals == 1 ? "is" : "are");
    *first = top ? edge_at(totals, top)->index : 0;
    int64_t end = bottom == BOTTOM_ROWS ? edge_at(totals, all - bottom)->index
                  : all                 ? edge_at(totals, all - bottom - 1)->index + 1
                                        : 0;
    *count = end - *first;
    int64_t empty = totals->rows - *count - top - bottom;
    if (empty)
        ik_notes_add(notes, false,
                     "%.400s: %" PRId64 " row%s of empty cells at the table's edge %s passed over",
                     name, empty, empty == 1 ? "" : "s", empty == 1 ? "is" : "are");
}
