#include "plot/parts.h"

#include <math.h>
#include <string.h>

int choose_rows(const examples *from, int64_t most, examples *to) {
    int64_t order[MOST_DOTS] = {0}, count = from->rows < most ? from->rows : most;
    ik_tensor places = ik_vector(order, (ik_device){0}, IK_INT64, count);
    TRY(check(ik_random_permutation(NULL, &(ik_random_key){0}, from->rows, 0, 1, &places)));
    return pick_rows(from, order, count, to);
}

int begin_points(picture *p, int64_t count) {
    examples *set = &p->chosen;
    *set = (examples){set->values, count, p->summary.inputs, 0, 0};
    size_t row_bytes = (size_t)example_width(set) * sizeof(double);
    TRY(resize(&set->values, (size_t)count, row_bytes));
    memset(set->values, 0, (size_t)count * row_bytes);
    for (int64_t i = 0; i < count; i++)
        example_at(set, i)[example_place(set, EXAMPLE_NOISE)] = p->summary.mean_known_noise;
    return EXIT_OK;
}

int predict_points(picture *p) {
    if (p->means)
        return EXIT_OK;
    int64_t rows = p->chosen.rows, outputs = dataset_outputs(p->data);
    double **arrays[] = {&p->means, &p->deviations, &p->lower, &p->upper};
    ik_tensor results[4], x = examples_inputs(&p->chosen),
                          known = examples_column(&p->chosen, EXAMPLE_NOISE);
    for (int k = 0; k < 4; k++) {
        TRY(NEW(*arrays[k], rows * (outputs ? outputs : 1)));
        results[k] = result_tensor(*arrays[k], rows, outputs);
    }
    bool band = p->summary.inputs == 1 && !p->data->classes;
    return check(ik_gp_predict(
        p->model, &x,
        &(ik_gp_prediction){sizeof(ik_gp_prediction), .include_noise = 1, .cancel = &stop_signal,
                            .mean = &results[0], .deviation = &results[1],
                            .noise_variance = p->data->noise_name ? &known : NULL,
                            .lower = band ? &results[2] : NULL,
                            .upper = band ? &results[3] : NULL}));
}

int take_output(const picture *p, const double *results, int64_t index, double **column) {
    int64_t outputs = dataset_outputs(p->data);
    TRY(NEW(*column, p->chosen.rows));
    for (int64_t i = 0; i < p->chosen.rows; i++)
        (*column)[i] = results[outputs ? i * outputs + index : i];
    return EXIT_OK;
}

axis axis_of_input(const picture *p, const ik_column *column) {
    const examples *sets[] = {&p->data->training, &p->data->test};
    axis scale = axis_for(column->name);
    scale.kind = column->kind;
    scale.unit = column->kind == IK_CELL_TIME ? " h" : NULL;
    for (int k = 0; k < 2; k++)
        for (int64_t i = 0; i < sets[k]->rows; i++)
            axis_include(&scale, example_at(sets[k], i)[column->first_input]);
    return scale;
}

int draw_rows(picture *p, const panel *frame, const examples *set, int64_t up, const char *style,
              double radius) {
    TRY(choose_rows(set, MOST_DOTS, &p->altered));
    fprintf(p->to, "<g %s>\n", style);
    for (int64_t i = 0; i < p->altered.rows; i++)
        if (!isnan(target_at(&p->altered, i, p->target)))
            panel_dot(frame, example_at(&p->altered, i)[0], example_at(&p->altered, i)[up], radius);
    fputs("</g>\n", p->to);
    return EXIT_OK;
}

void draw_key(FILE *to, double *x, double y, const char *colour, const char *opacity,
              const char *text) {
    fprintf(to,
            "<rect x=\"%.1f\" y=\"%.1f\" width=\"10\" height=\"10\" fill=\"%s\" "
            "fill-opacity=\"%s\"/>\n",
            *x, y - 9, colour, opacity);
    svg_text(to, *x + 15, y, "", text, 60);
    *x += 36 + 6.5 * text_width(text);
}

void draw_rows_key(FILE *to, double *x, double y, const char *colour, const char *role,
                   int64_t rows) {
    char text[80];
    if (rows > MOST_DOTS)
        snprintf(text, sizeof text, "%d of %" PRId64 " %s rows", MOST_DOTS, rows, role);
    else
        snprintf(text, sizeof text, "%s rows", role);
    draw_key(to, x, y, colour, "0.7", text);
}
