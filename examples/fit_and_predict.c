/* Fits a noisy sine and predicts between the samples.
 *
 *   cc fit_and_predict.c $(pkg-config --cflags --libs isokern) -lm
 */
#include <isokern/isokern.h>

#include <math.h>
#include <stdio.h>

enum { ROWS = 200, POINTS = 3 };

static ik_status predict_sine(const double *points, double *means, double *deviations) {
    const ik_device host = {IK_DEVICE_CPU, 0};
    double inputs[ROWS], targets[ROWS] = {0};
    ik_tensor x = ik_matrix(inputs, host, IK_FLOAT64, ROWS, 1);
    ik_tensor y = ik_vector(targets, host, IK_FLOAT64, ROWS);
    ik_status status = ik_random_normal(NULL, &(ik_random_key){.seed = 1}, 0, &y);
    if (status != IK_OK)
        return status;
    for (int i = 0; i < ROWS; i++) {
        inputs[i] = i / 20.0;
        targets[i] = sin(inputs[i]) + 0.1 * targets[i];
    }

    ik_gp_model *model = NULL;
    ik_gp_options options = {.size = sizeof options, .kernel = "matern52"};
    status = ik_gp_fit(&options, &x, &y, NULL, &model);
    if (status != IK_OK)
        return status;

    ik_tensor query = ik_matrix(points, host, IK_FLOAT64, POINTS, 1);
    ik_tensor mean = ik_vector(means, host, IK_FLOAT64, POINTS);
    ik_tensor deviation = ik_vector(deviations, host, IK_FLOAT64, POINTS);
    ik_gp_prediction prediction = {
        .size = sizeof prediction, .mean = &mean, .deviation = &deviation};
    status = ik_gp_predict(model, &query, &prediction);
    ik_gp_free(model);
    return status;
}

int main(void) {
    double points[POINTS] = {1.57, 4.71, 7.02}, means[POINTS] = {0}, deviations[POINTS] = {0};
    if (predict_sine(points, means, deviations) != IK_OK) {
        fprintf(stderr, "%s\n", ik_last_error());
        return 1;
    }
    int misses = 0;
    for (int i = 0; i < POINTS; i++) {
        printf("sin(%.2f) = %6.3f, predicted %6.3f +- %.3f\n", points[i], sin(points[i]), means[i],
               deviations[i]);
        misses += !(fabs(means[i] - sin(points[i])) < 4 * deviations[i]);
    }
    return misses;
}
