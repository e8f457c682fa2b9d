/* Encoded rows whose targets are known. */
#ifndef CLI_GP_DATA_EXAMPLES_H
#define CLI_GP_DATA_EXAMPLES_H

#include "command.h"

/* What follows a row's inputs. Its known variance and its key for --ordered-by are 0 if unused. */
enum { EXAMPLE_TARGET, EXAMPLE_NOISE, EXAMPLE_KEY, EXAMPLE_EXTRAS };

typedef struct examples {
    double *values;
    int64_t rows, inputs;
    int64_t dropped; /* for missing cells */
} examples;

static inline int64_t example_width(const examples *set) {
    return set->inputs + EXAMPLE_EXTRAS;
}

static inline double *example_at(const examples *set, int64_t row) {
    return set->values + row * example_width(set);
}

static inline double target_at(const examples *set, int64_t row) {
    return example_at(set, row)[set->inputs + EXAMPLE_TARGET];
}

ik_tensor examples_inputs(const examples *set);
ik_tensor examples_column(const examples *set, int extra); /* such as EXAMPLE_TARGET */

/* Copies the complete rows among order[count], or among the first `count` if there is no order.
 * `to` may be `from` only then. */
int pick_rows(const examples *from, const int64_t *order, int64_t count, examples *to);

#endif
