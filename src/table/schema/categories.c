/* The values of a column of text. */
#include "table/schema/schema.h"

/* Text is encoded unasked if it has this few values, or up to the larger count if each has two
 * rows on average. More than that are names or notes, from which nothing can be learnt. */
enum { ALWAYS_FEW = 5, MOST_FEW = 64 };

typedef struct tally {
    ik_span text;
    int64_t rows;
} tally;

typedef struct tallies {
    tally *values; /* sorted by ik_compare_values; room for `most` and one more */
    int64_t count, most, rows;
} tallies;

static void count_value(tallies *all, ik_span text) {
    int64_t low = 0;
    all->rows++;
    for (int64_t high = all->count; low < high;) {
        int64_t middle = (low + high) / 2;
        int order = ik_compare_values(all->values[middle].text, text);
        if (order == 0) {
            all->values[middle].rows++;
            return;
        }
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    memmove(all->values + low + 1, all->values + low, (size_t)(all->count++ - low) * sizeof(tally));
    all->values[low] = (tally){text, 1};
}

static bool is_code(ik_span text) {
    int length = ik_span_length(text);
    for (int i = 0; i < length; i++)
        if (text.start[i] < 'A' || text.start[i] > 'Z')
            return false;
    return length >= 2 && length <= 5;
}

static bool is_sign(ik_span text) {
    for (const char *c = text.start; c < text.end; c++)
        if (!strchr("+-/~=<>*", *c))
            return false;
    return text.start < text.end;
}

static bool is_dash(ik_span text) {
    return ik_is_word(text, "-") || ik_is_word(text, "--") || ik_is_word(text, "\u2013");
}

bool ik_is_value_among_words(ik_span text) {
    bool capitalised = ik_span_length(text) > 1 && *text.start == 'N';
    for (const char *c = text.start + 1; capitalised && c < text.end; c++)
        capitalised = *c >= 'a' && *c <= 'z';
    return ik_is_word(text, "none") || (capitalised && !ik_is_word(text, "null"));
}

/* A word for a missing cell is a value where it is like the others: NA among codes such as EU, and
 * a dash beside a plus. */
static void count_values(tallies *all, const char *const *cells, int64_t count,
                         const char *missing) {
    bool all_codes = true, any_sign = false;
    for (int64_t i = 0; i < count; i++) {
        ik_span text = ik_trim(cells[i]);
        if (ik_is_missing(text) || ik_is_marker(text, missing))
            continue;
        all_codes = all_codes && is_code(text);
        any_sign = any_sign || is_sign(text);
    }
    for (int64_t i = 0; i < count && all->count <= all->most; i++) {
        ik_span text = ik_trim(cells[i]);
        if (ik_is_marker(text, missing))
            continue;
        if (!ik_is_missing(text) || ik_is_value_among_words(text) ||
            (all_codes && ik_is_word(text, "na")) || (any_sign && is_dash(text)))
            count_value(all, text);
    }
}

/* Keeps the commonest spelling of each. */
static void merge_case(tallies *all) {
    int64_t kept = 0;
    for (int64_t i = 0; i < all->count; i++) {
        if (!kept ||
            ik_compare_folded(all->values[kept - 1].text, all->values[i].text, IK_FOLD_CASE))
            all->values[kept++] = all->values[i];
        else if (all->values[i].rows > all->values[kept - 1].rows)
            all->values[kept - 1] = all->values[i];
    }
    all->count = kept;
}

ik_status ik_list_categories(ik_pool *pool, const char *const *cells, int64_t count,
                             ik_inference how, ik_column *column) {
    tallies all = {.most = IK_SCHEMA_MAX_INPUTS};
    const char **texts;
    IK_TRY(IK_NEW(pool, all.values, all.most + 1));
    count_values(&all, cells, count, column->missing);
    bool counted = all.count <= all.most;
    if (how == IK_INFER_MERGE_CASE)
        merge_case(&all);
    bool few = all.count <= ALWAYS_FEW || (all.count <= MOST_FEW && 2 * all.count <= all.rows);
    if (!counted || (!few && how != IK_INFER_CATEGORY))
        return IK_FAIL(IK_ERR_VALUE,
                       "the column '%.100s' is text, such as '%.*s', with too many values to be "
                       "categories: %s%" PRId64 " in %" PRId64 " rows",
                       column->name, IK_SHOW(all.values[0].text), counted ? "" : "at least ",
                       all.count, count);
    IK_TRY(ik_pool_allocate(pool, IK_HOST, all.count, sizeof(char *), &texts));
    for (int64_t i = 0; i < all.count; i++)
        IK_TRY(ik_copy_span(pool, all.values[i].text, &texts[i]));
    column->categories = texts;
    column->category_count = all.count;
    return IK_OK;
}
