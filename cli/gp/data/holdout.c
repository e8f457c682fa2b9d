#include "gp/data/holdout.h"

#include <math.h>
#include <stdlib.h>

/* Incomplete rows come first. */
static double key_of(const examples *set, int64_t row) {
    return is_incomplete(set, row) ? -INFINITY
                                   : example_at(set, row)[example_place(set, EXAMPLE_KEY)];
}

typedef struct keyed_row {
    double key;
    int64_t row;
} keyed_row;

static int by_key(const void *a, const void *b) {
    const keyed_row *left = a, *right = b;
    return left->key != right->key ? (left->key > right->key ? 1 : -1)
                                   : (left->row > right->row) - (left->row < right->row);
}

/* The caller frees *sorted. */
static int sort_by_key(const examples *set, keyed_row **sorted) {
    TRY(resize(sorted, (size_t)set->rows, sizeof **sorted));
    for (int64_t row = 0; row < set->rows; row++)
        (*sorted)[row] = (keyed_row){key_of(set, row), row};
    qsort(*sorted, (size_t)set->rows, sizeof **sorted, by_key);
    return EXIT_OK;
}

int count_distinct_keys(const examples *set, int64_t *count) {
    keyed_row *sorted = NULL;
    TRY(sort_by_key(set, &sorted));
    *count = 0;
    for (int64_t i = 0; i < set->rows; i++)
        *count += !i || sorted[i].key != sorted[i - 1].key;
    free(sorted);
    return EXIT_OK;
}

/* The cut is at the nearest change of key, so that equal keys stay together. */
static int split_in_order(const examples *all, double fraction, int64_t *order, int64_t *cut) {
    keyed_row *sorted = NULL;
    int64_t sizes[2];
    TRY(check(ik_random_split_sizes(all->rows - all->dropped, (double[]){1 - fraction, fraction}, 2,
                                    sizes)));
    TRY(sort_by_key(all, &sorted));
    int64_t wanted = all->rows - sizes[1];
    *cut = 0;
    for (int64_t i = 0; i < all->rows; i++) {
        order[i] = sorted[i].row;
        if (i && isfinite(sorted[i - 1].key) && sorted[i].key != sorted[i - 1].key &&
            (!*cut || llabs(i - wanted) <= llabs(*cut - wanted)))
            *cut = i;
    }
    free(sorted);
    return *cut
               ? EXIT_OK
               : BAD_INPUT("--ordered-by has one value in all rows, so none are later than others");
}

/* Incomplete rows take part, so that the split is the one that isokern split makes. */
static int split_at_random(const examples *all, double fraction, uint64_t seed, int64_t *order,
                           int64_t *cut) {
    int64_t n = all->rows, sizes[2];
    TRY(check(ik_random_split_sizes(n, (double[]){1 - fraction, fraction}, 2, sizes)));
    ik_tensor shuffled = ik_vector(order, (ik_device){0}, IK_INT64, n);
    *cut = sizes[0];
    return check(ik_random_permutation(NULL, &(ik_random_key){.seed = seed}, n, 0, 1, &shuffled));
}

int hold_out(examples *training, bool ordered, double fraction, uint64_t seed, examples *test) {
    examples all = *training;
    int64_t *order = NULL, cut = 0;
    TRY(resize(&order, (size_t)all.rows, sizeof *order));
    training->values = NULL;
    int status = ordered ? split_in_order(&all, fraction, order, &cut)
                         : split_at_random(&all, fraction, seed, order, &cut);
    if (status == EXIT_OK)
        status = pick_rows(&all, order + cut, all.rows - cut, test);
    if (status == EXIT_OK)
        status = pick_rows(&all, order, cut, training);
    free(all.values);
    free(order);
    if (status == EXIT_OK && (!training->rows || !test->rows))
        return BAD_INPUT("--holdout %g of %" PRId64 " rows leaves none to %s on", fraction,
                         all.rows, training->rows ? "test" : "train");
    return status;
}
