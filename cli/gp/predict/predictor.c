#include "gp/predict/predictor.h"

int predictor_set_level(predictor *p, const char *level) {
    double share = 0.95;
    if (level)
        TRY(parse_number("--level", level, &share));
    if (ik_gp_interval_width(share, &p->width) != IK_OK)
        return BAD_INPUT("--%s", ik_last_error());
    snprintf(p->result_names[0], sizeof *p->result_names, "mean");
    snprintf(p->result_names[1], sizeof *p->result_names, "std");
    snprintf(p->result_names[2], sizeof *p->result_names, "lower%.15g", 100 * share);
    snprintf(p->result_names[3], sizeof *p->result_names, "upper%.15g", 100 * share);
    return EXIT_OK;
}

int predictor_run(predictor *p, double *points, int64_t rows, int64_t inputs, double *known_noise) {
    ik_tensor x = ik_matrix(points, (ik_device){0}, IK_FLOAT64, rows, inputs);
    ik_tensor mean = ik_vector(p->means, x.device, IK_FLOAT64, rows);
    ik_tensor deviation = ik_vector(p->deviations, x.device, IK_FLOAT64, rows);
    ik_tensor known = ik_vector(known_noise, x.device, IK_FLOAT64, rows);
    ik_gp_prediction prediction = {sizeof prediction,
                                   p->variance,
                                   .include_noise = p->with_noise,
                                   .cancel = &stop_signal,
                                   .mean = &mean,
                                   .deviation = p->variance ? &deviation : NULL,
                                   .noise_variance = known_noise ? &known : NULL,
                                   .unseen = p->unseen};
    TRY(check(ik_gp_predict(p->model, &x, &prediction)));
    p->converged = p->converged && prediction.converged;
    p->variance_used = prediction.variance_used;
    return EXIT_OK;
}

void put_result_names(const predictor *p) {
    for (int i = 0; i < RESULTS; i++)
        fprintf(p->out.stream, ",%s%s", p->result_names[i], i + 1 < RESULTS ? "" : "\n");
}

void put_results(const predictor *p, int64_t point) {
    if (point < 0) {
        fputs(",,,,\n", p->out.stream);
    } else if (!p->variance) {
        fprintf(p->out.stream, ",%.15g,,,\n", p->means[point]);
    } else {
        double mean = p->means[point], deviation = p->deviations[point];
        fprintf(p->out.stream, ",%.15g,%.15g,%.15g,%.15g\n", mean, deviation,
                mean - p->width * deviation, mean + p->width * deviation);
    }
}

void warn_of_absent_noise(const predictor *p, const char *source) {
    if (!p->with_noise || !(p->summary.mean_known_noise > 0))
        return;
    if (p->summary.noise_name)
        WARN(
            "%s has no noise column '%s', so std has the training rows' mean known variance, %.3g, "
            "in its place",
            source, p->summary.noise_name, p->summary.mean_known_noise);
    else
        WARN("the fit had a known variance for each row, and std leaves that out: name a column of "
             "them with --noise-column");
}
