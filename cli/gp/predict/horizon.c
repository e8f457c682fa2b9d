/* Predicts at the steps that follow a model's training rows. */
#include "gp/predict/cells.h"
#include "gp/predict/predictor.h"

enum { MOST_STEPS = 10000000 };

int predict_horizon(predictor *p, const char *steps, const char *output_path) {
    const ik_column *column = &p->first_used;
    int64_t count = 0;
    double *values = NULL;
    TRY(parse_count("--horizon", steps, 1, MOST_STEPS, &count));
    TRY(NEW(values, count));
    if (ik_gp_horizon(p->model, count, values) != IK_OK)
        return BAD_INPUT("--horizon: %s; give the rows to predict as DATA", ik_last_error());
    detail shown = detail_needed(column, values, count, 1);
    TRY(output_open(&p->out, output_path));
    for (int64_t first = 0; first < count; first += BATCH_ROWS) {
        int64_t rows = count - first < BATCH_ROWS ? count - first : BATCH_ROWS;
        TRY(predictor_run(p, values + first, rows, 1, NULL));
        if (!first) {
            put_cell(&p->out, column->name, true);
            put_result_names(p);
        }
        for (int64_t i = 0; i < rows; i++) {
            put_value(column, values[first + i], shown, &p->out);
            put_results(p, i);
        }
        TRY(output_check(&p->out));
    }
    warn_of_absent_noise(p, "a horizon");
    return EXIT_OK;
}
