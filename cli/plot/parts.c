#include "plot/parts.h"

#include <string.h>

int choose_rows(const examples *from, int64_t most, examples *to) {
    int64_t order[MOST_DOTS] = {0}, count = from->rows < most ? from->rows : most;
    ik_tensor places = ik_vector(order, (ik_device){0}, IK_INT64, count);
    TRY(check(ik_random_permutation(NULL, &(ik_random_key){0}, from->rows, 0, 1, &places)));
    return pick_rows(from, order, count, to);
}

int begin_points(picture *p, int64_t count) {
    examples *set = &p->chosen;
    *set = (examples){set->values, count, p->summary.inputs, 0};
    size_t row_bytes = (size_t)example_width(set) * sizeof(double);
    TRY(resize(&set->values, (size_t)count, row_bytes));
    memset(set->values, 0, (size_t)count * row_bytes);
    for (int64_t i = 0; i < count; i++)
        example_at(set, i)[set->inputs + EXAMPLE_NOISE] = p->summary.mean_known_noise;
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

int draw_rows(picture *p, const panel *frame, const examples *set, const char *style,
              double radius) {
    TRY(choose_rows(set, MOST_DOTS, &p->altered));
    fprintf(p->to, "<g %s>\n", style);
    for (int64_t i = 0; i < p->altered.rows; i++)
        panel_dot(frame, example_at(&p->altered, i)[0], example_at(&p->altered, i)[1], radius);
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
