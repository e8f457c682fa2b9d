#include "gp/data/examples.h"

#include "gp/data/columns.h"

#include <math.h>
#include <string.h>

ik_tensor examples_column(const examples *set, int extra) {
    ik_tensor view =
        ik_vector(set->values + example_place(set, extra), (ik_device){0}, IK_FLOAT64, set->rows);
    view.strides[0] = example_width(set);
    return view;
}

bool is_incomplete(const examples *set, int64_t row) {
    const double *values = example_at(set, row);
    bool measured = false;
    for (int64_t j = 0; j <= set->further_targets; j++)
        measured |= !isnan(target_at(set, row, j));
    return !measured || has_missing(values, set->inputs) ||
           has_missing(values + example_place(set, EXAMPLE_NOISE), EXAMPLE_EXTRAS - EXAMPLE_NOISE);
}

ik_tensor examples_targets(const examples *set) {
    ik_tensor view = examples_inputs(set);
    view.data = set->values + set->inputs;
    view.shape[1] = set->further_targets + 1;
    return set->further_targets ? view : examples_column(set, EXAMPLE_TARGET);
}

ik_tensor examples_inputs(const examples *set) {
    ik_tensor view =
        ik_matrix(set->values, (ik_device){0}, IK_FLOAT64, set->rows, example_width(set));
    view.shape[1] = set->inputs;
    return view;
}

int pick_rows(const examples *from, const int64_t *order, int64_t count, examples *to) {
    size_t row_bytes = (size_t)example_width(from) * sizeof(double);
    if (to != from)
        TRY(resize(&to->values, (size_t)count, row_bytes));
    *to = (examples){to->values, 0, from->inputs, 0, from->further_targets};
    for (int64_t i = 0; i < count; i++) {
        const double *row = example_at(from, order ? order[i] : i);
        if (is_incomplete(from, order ? order[i] : i))
            to->dropped++;
        else
            memmove(example_at(to, to->rows++), row, row_bytes);
    }
    return EXIT_OK;
}
