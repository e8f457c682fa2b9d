#include "gp/data/examples.h"

#include "gp/data/columns.h"

#include <string.h>

ik_tensor examples_column(const examples *set, int extra) {
    ik_tensor view =
        ik_vector(set->values + set->inputs + extra, (ik_device){0}, IK_FLOAT64, set->rows);
    view.strides[0] = example_width(set);
    return view;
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
    *to = (examples){to->values, 0, from->inputs, 0};
    for (int64_t i = 0; i < count; i++) {
        const double *row = example_at(from, order ? order[i] : i);
        if (has_missing(row, example_width(from)))
            to->dropped++;
        else
            memmove(example_at(to, to->rows++), row, row_bytes);
    }
    return EXIT_OK;
}
