/* Encoded rows whose targets are known. */
#ifndef CLI_GP_DATA_EXAMPLES_H
#define CLI_GP_DATA_EXAMPLES_H

#include "command.h"

/* What follows a row's inputs. Its known variance and its key for --ordered-by are 0 if unused. A
 * class is its number, and one of several targets may be NaN. */
enum { EXAMPLE_TARGET, EXAMPLE_NOISE, EXAMPLE_KEY, EXAMPLE_EXTRAS };

typedef struct examples {
    double *values;
    int64_t rows, inputs;
    int64_t dropped;         /* for missing cells */
    int64_t further_targets; /* after the first */
} examples;

static inline int64_t example_place(const examples *set, int extra) {
    return set->inputs + extra + (extra > EXAMPLE_TARGET ? set->further_targets : 0);
}

static inline int64_t example_width(const examples *set) {
    return example_place(set, EXAMPLE_EXTRAS);
}

static inline double *example_at(const examples *set, int64_t row) {
    return set->values + row * example_width(set);
}

static inline double target_at(const examples *set, int64_t row, int64_t target) {
    return example_at(set, row)[set->inputs + target];
}

/* Whether the row lacks anything but some of its targets. */
bool is_incomplete(const examples *set, int64_t row);

/* A vector for one, and else a matrix. */
ik_tensor examples_targets(const examples *set);

ik_tensor examples_inputs(const examples *set);
ik_tensor examples_column(const examples *set, int extra); /* such as EXAMPLE_TARGET */

/* Copies the complete rows among order[count], or among the first `count` if there is no order.
 * `to` may be `from` only then. */
int pick_rows(const examples *from, const int64_t *order, int64_t count, examples *to);

#endif
