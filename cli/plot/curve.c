/* One input's mean and band, over its rows. */
#include "plot/parts.h"

/* How far a forecast goes past the last date, as a share of the dates' span. */
static const double forecast_share = 0.2;

static void mark_forecast(const picture *p, const panel *frame) {
    axis trained = axis_for("");
    for (int64_t i = 0; i < p->data->training.rows; i++)
        axis_include(&trained, example_at(&p->data->training, i)[0]);
    panel_divider(frame, trained.high);
    svg_text(p->to, panel_x(frame, trained.high) + 6, frame->top + 16, "fill=\"#555555\"",
             "forecast", 40);
}

int predict_along(picture *p, const axis *scale, double x[CURVE_POINTS]) {
    TRY(begin_points(p, CURVE_POINTS));
    for (int i = 0; i < CURVE_POINTS; i++)
        x[i] = *example_at(&p->chosen, i) = axis_input_at(scale, i / (CURVE_POINTS - 1.0));
    return predict_points(p);
}

int draw_curve(picture *p, const ik_column *input) {
    const dataset *data = p->data;
    panel frame = {
        p->to, 90, 66, 740, 380, axis_of_input(p, input), axis_for(data->target_names[p->target])};
    for (const examples *set = &data->training; set; set = set == &data->test ? NULL : &data->test)
        for (int64_t i = 0; i < set->rows; i++)
            axis_include(&frame.y, target_at(set, i, p->target));
    if (input->kind == IK_CELL_DATE)
        frame.x.high += forecast_share * (frame.x.high - frame.x.low);
    axis_pad(&frame.x);
    double x[CURVE_POINTS], *mean = NULL, *low = NULL, *high = NULL;
    TRY(predict_along(p, &frame.x, x));
    TRY(take_output(p, p->means, p->target, &mean));
    TRY(take_output(p, p->lower, p->target, &low));
    TRY(take_output(p, p->upper, p->target, &high));
    for (int i = 0; i < CURVE_POINTS; i++) {
        axis_include(&frame.y, mean[i]);
        axis_include(&frame.y, low[i]);
        axis_include(&frame.y, high[i]);
    }
    axis_pad(&frame.y);

    panel_draw(&frame, "");
    panel_band(&frame, x, low, high, CURVE_POINTS);
    TRY(draw_rows(p, &frame, &data->training, 1 + p->target, DOT_STYLE("#444444"), DOT_RADIUS));
    if (data->test.rows)
        TRY(draw_rows(p, &frame, &data->test, 1 + p->target, DOT_STYLE(SVG_SECOND), DOT_RADIUS));
    panel_curve(&frame, x, mean, CURVE_POINTS, SVG_MAIN);
    if (input->kind == IK_CELL_DATE)
        mark_forecast(p, &frame);
    double key = frame.left;
    draw_key(p->to, &key, KEY_BASELINE, SVG_MAIN, "1", "mean");
    draw_key(p->to, &key, KEY_BASELINE, SVG_MAIN, "0.18",
             data->noise_name ? "95% interval, at the mean known noise" : "95% interval");
    draw_rows_key(p->to, &key, KEY_BASELINE, "#444444", "training", data->training.rows);
    if (data->test.rows)
        draw_rows_key(p->to, &key, KEY_BASELINE, SVG_SECOND, "test", data->test.rows);
    return EXIT_OK;
}
