#include "gp/predict/predictor.h"

#include "gp/checks/forecast.h"

int predictor_set_level(predictor *p, const char *level) {
    double width = 0;
    p->level = 0.95;
    if (level)
        TRY(parse_number("--level", level, &p->level));
    return ik_gp_interval_width(p->level, &width) == IK_OK ? EXIT_OK
                                                           : BAD_INPUT("--%s", ik_last_error());
}

int load_model(const char *path, const char *device_names, ik_gp_model **model) {
    ik_gp_options options = {.size = sizeof options};
    ik_gp_summary summary = {.size = sizeof summary};
    ik_device *devices = NULL;
    if (device_names)
        TRY(parse_devices(device_names, 0, &devices, &options.device_count));
    options.devices = devices;
    TRY(check(ik_gp_load(&options, path, model)));
    TRY(check(ik_gp_describe(*model, &summary)));
    bool linear = summary.neighbors || is_word(summary.solver, "state_space");
    const char *warning =
        device_names || linear ? NULL : ik_gp_default_device_for(summary.rows, NULL);
    if (warning)
        WARN("%s", warning);
    return EXIT_OK;
}

static int name_result(predictor *p, const char *first, const char *joint, const char *second) {
    char **name = &p->result_names[p->result_count++];
    size_t bytes = strlen(first) + strlen(joint) + strlen(second) + 1;
    TRY(NEW(*name, bytes));
    snprintf(*name, bytes, "%s%s%s", first, joint, second);
    return EXIT_OK;
}

int predictor_open(predictor *p) {
    const ik_gp_summary *summary = &p->summary;
    char names[RESULTS][32] = {"mean", "std"};
    TRY(check(ik_gp_describe(p->model, &p->summary)));
    for (int64_t i = 0; (p->first_used = column_at(ik_gp_schema(p->model), i)).size; i++)
        if (summary->input_used[p->first_used.first_input])
            break;
    p->outputs = summary->output_count;
    p->classes = is_word(summary->outputs, "classes");
    int64_t width = p->outputs ? p->outputs : 1;
    for (int k = 0; k < RESULTS; k++)
        TRY(NEW(p->results[k], BATCH_ROWS * width));
    snprintf(names[2], sizeof *names, "lower%.15g", 100 * p->level);
    snprintf(names[3], sizeof *names, "upper%.15g", 100 * p->level);
    TRY(allocate(&p->result_names, (size_t)(width * RESULTS), sizeof(char *)));
    if (p->classes)
        TRY(name_result(p, "class", "", ""));
    for (int64_t j = 0; j < width; j++)
        for (int k = 0; k < (p->classes ? 1 : RESULTS); k++)
            TRY(p->classes   ? name_result(p, "p", "_", summary->output_names[j])
                : p->outputs ? name_result(p, summary->output_names[j], "_", names[k])
                             : name_result(p, names[k], "", ""));
    return EXIT_OK;
}

int predictor_run(predictor *p, double *points, int64_t rows, int64_t inputs, double *known_noise) {
    ik_tensor x = ik_matrix(points, (ik_device){0}, IK_FLOAT64, rows, inputs), results[RESULTS];
    ik_tensor known = ik_vector(known_noise, x.device, IK_FLOAT64, rows);
    bool spread = p->variance && !p->classes;
    for (int k = 0; k < RESULTS; k++)
        results[k] = result_tensor(p->results[k], rows, p->outputs);
    ik_gp_prediction prediction = {sizeof prediction,
                                   p->variance,
                                   .include_noise = p->with_noise,
                                   .cancel = &stop_signal,
                                   .mean = &results[0],
                                   .deviation = spread ? &results[1] : NULL,
                                   .noise_variance = known_noise ? &known : NULL,
                                   .unseen = p->unseen,
                                   .lower = spread ? &results[2] : NULL,
                                   .upper = spread ? &results[3] : NULL,
                                   .level = p->level};
    TRY(check(ik_gp_predict(p->model, &x, &prediction)));
    p->converged = p->converged && prediction.converged;
    p->variance_used = prediction.variance_used;
    return EXIT_OK;
}

void put_result_names(const predictor *p) {
    for (int64_t i = 0; i < p->result_count; i++) {
        putc(',', p->out.stream);
        put_cell(&p->out, p->result_names[i], true);
    }
    putc('\n', p->out.stream);
}

static void put_class(const predictor *p, const double *shares) {
    putc(',', p->out.stream);
    put_cell(&p->out, p->summary.output_names[likeliest_class(shares, p->outputs)], true);
    for (int64_t j = 0; j < p->outputs; j++)
        fprintf(p->out.stream, ",%.15g", shares[j]);
}

void put_results(const predictor *p, int64_t point) {
    int64_t width = p->outputs ? p->outputs : 1;
    if (point >= 0 && p->classes)
        put_class(p, p->results[0] + point * width);
    for (int64_t i = 0; (point < 0 || !p->classes) && i < p->result_count; i++) {
        putc(',', p->out.stream);
        if (point >= 0 && (p->variance || i % RESULTS == 0))
            fprintf(p->out.stream, "%.15g", p->results[i % RESULTS][point * width + i / RESULTS]);
    }
    putc('\n', p->out.stream);
}

void warn_of_absent_noise(const predictor *p, const char *source) {
    if (!p->with_noise || !p->variance || !(p->summary.mean_known_noise > 0))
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
