/* Labels for a start: k-means, seeded by greedy k-means++, on a description of each step. */
#include "hmm/fit/problem.h"
#include "runtime/threads.h"

#include <isokern/random.h>
#include <math.h>
#include <string.h>

enum { MEAN_REACH = 3, PRODUCT_REACH = 10, MOST_PRODUCTS = 48, CANDIDATES = 4, ROUNDS = 12 };

typedef struct points {
    int64_t count, width;
    double *columns; /* [width, count], so that distances vectorise */
    double *nearest, *distances, *best;
} points;

static ik_status draw(hmm_problem *problem, int64_t count, double *uniforms) {
    const ik_random_key key = {.seed = problem->options.seed, .stream = problem->draws++};
    const ik_tensor out = ik_vector(uniforms, IK_HOST, IK_FLOAT64, count);
    return ik_random_uniform(NULL, &key, 0, &out);
}

/* The average, over the steps within reach, of one or the product of two standardised entries of
 * their windows. `second` is -1 for one. */
static double nearby(const hmm_problem *problem, const hmm_series *series, int64_t d, int64_t step,
                     int reach, int64_t first, int64_t second) {
    const int64_t other = ik_max(second, 0), end = ik_min(step + reach + 1, series->steps);
    const double mean = problem->mean[first % d], other_mean = problem->mean[other % d];
    double sum = 0, count = 0;
    for (int64_t at = ik_max(step - reach, 0); at < end; at++) {
        if (series->windows[at] < 0)
            continue;
        const double *window = series->x + series->windows[at];
        sum += (window[first] - mean) * (second < 0 ? 1 : window[second] - other_mean);
        count++;
    }
    const double mean_product = sum / count / sqrt(problem->variance[first % d]) /
                                (second < 0 ? 1 : sqrt(problem->variance[other % d]));
    /* A root keeps products in the units of means, and the widest state from taking most labels. */
    return second < 0 ? mean_product : copysign(sqrt(fabs(mean_product)), mean_product);
}

static ik_status describe(hmm_problem *problem, hmm_shape shape, const hmm_series *series,
                          hmm_likeness likeness, const int64_t *steps, const points *self) {
    const int64_t d = shape.features, window = shape.window, pairs = d * window;
    double chances[MOST_PRODUCTS] = {0};
    IK_TRY(draw(problem, MOST_PRODUCTS, chances));
    for (int64_t c = 0; c < self->width; c++) {
        int64_t first = c, second = -1;
        if (c >= d) {
            const int64_t pair =
                pairs <= MOST_PRODUCTS ? c - d : (int64_t)(chances[c - d] * (double)pairs);
            first = pair % d;
            second = shape.is_diagonal ? first : pair / d;
        }
        const int reach = likeness == HMM_BY_NEARBY_PRODUCTS ? PRODUCT_REACH
                          : likeness == HMM_BY_NEARBY_MEAN   ? MEAN_REACH
                                                             : 0;
        const double scale = likeness == HMM_BY_ROW ? sqrt(problem->variance[first]) : 1;
        for (int64_t i = 0; i < self->count; i++)
            self->columns[c * self->count + i] =
                scale * nearby(problem, series, d, steps[i], reach, window - d + first, second);
    }
    return IK_OK;
}

static void measure(const points *self, const double *centre, int64_t stride) {
    double *restrict distances = self->distances;
    memset(distances, 0, (size_t)self->count * sizeof *distances);
    for (int64_t c = 0; c < self->width; c++) {
        const double *restrict column = self->columns + c * self->count, at = centre[c * stride];
        for (int64_t i = 0; i < self->count; i++)
            distances[i] += (column[i] - at) * (column[i] - at);
    }
}

/* Gives a cluster the points that are nearer to it, by these distances, than to their own. */
static void claim(const points *self, const double *distances, int cluster, int32_t *labels) {
    for (int64_t i = 0; i < self->count; i++) {
        if (cluster == 0 || distances[i] < self->nearest[i]) {
            self->nearest[i] = distances[i];
            labels[i] = cluster;
        }
    }
}

static ik_status seed(hmm_problem *problem, const points *self, int clusters, int32_t *labels) {
    double total = (double)self->count;
    for (int64_t i = 0; i < self->count; i++)
        self->nearest[i] = 1;
    for (int cluster = 0; cluster < clusters && total > 0; cluster++) {
        double chances[CANDIDATES] = {0}, least = INFINITY;
        IK_TRY(draw(problem, CANDIDATES, chances));
        for (int candidate = 0; candidate < (cluster ? CANDIDATES : 1); candidate++) {
            int64_t chosen = 0;
            for (double left = chances[candidate] * total;
                 chosen + 1 < self->count && left >= self->nearest[chosen]; chosen++)
                left -= self->nearest[chosen];
            measure(self, self->columns + chosen, self->count);
            double sum = 0;
            for (int64_t i = 0; i < self->count; i++)
                sum += cluster && self->nearest[i] < self->distances[i] ? self->nearest[i]
                                                                        : self->distances[i];
            if (candidate == 0 || sum < least) {
                least = sum;
                memcpy(self->best, self->distances, (size_t)self->count * sizeof(double));
            }
        }
        claim(self, self->best, cluster, labels);
        total = least;
    }
    return IK_OK;
}

static ik_status k_means(ik_pool *pool, hmm_problem *problem, const points *self, int clusters,
                         int32_t *labels) {
    const int64_t stride = self->width + 1; /* a centre's sums, and then its count */
    double *centres;
    IK_TRY(IK_NEW(pool, centres, clusters * stride));
    IK_TRY(seed(problem, self, clusters, labels));
    for (int round = 0; round < ROUNDS; round++) {
        IK_TRY(ik_check_cancel(problem->series.given.cancel));
        memset(centres, 0, (size_t)(clusters * stride) * sizeof *centres);
        for (int64_t c = 0; c < stride; c++)
            for (int64_t i = 0; i < self->count; i++)
                centres[labels[i] * stride + c] +=
                    c < self->width ? self->columns[c * self->count + i] : 1;
        for (int cluster = 0; cluster < clusters; cluster++) {
            double *centre = centres + cluster * stride;
            for (int64_t c = 0; c < self->width; c++)
                centre[c] = centre[self->width] ? centre[c] / centre[self->width] : INFINITY;
            measure(self, centre, 1);
            claim(self, self->distances, cluster, labels);
        }
    }
    return IK_OK;
}

static void label_by_place(const hmm_series *series, const int64_t *steps, int64_t count,
                           int clusters, int32_t *labels) {
    for (int64_t i = 0, n = 0, first = 0; i < count; i++) {
        while (steps[i] >= first + series->lengths[n])
            first += series->lengths[n++];
        labels[i] = (int32_t)((steps[i] - first) * clusters / series->lengths[n]);
    }
}

static ik_status cluster(ik_pool *pool, hmm_problem *problem, hmm_shape shape,
                         const hmm_series *series, hmm_likeness likeness, const int64_t *steps,
                         int64_t count, int clusters, int32_t *labels) {
    points self = {count, .width = shape.features};
    if (likeness == HMM_BY_NEARBY_PRODUCTS)
        self.width += ik_min((int64_t)shape.features * shape.window, MOST_PRODUCTS);
    IK_TRY(IK_NEW(pool, self.columns, (self.width + 3) * count));
    self.nearest = self.columns + self.width * count;
    self.distances = self.nearest + count;
    self.best = self.distances + count;
    IK_TRY(describe(problem, shape, series, likeness, steps, &self));
    return k_means(pool, problem, &self, clusters, labels);
}

ik_status hmm_cluster(hmm_problem *problem, hmm_shape shape, const hmm_series *series,
                      hmm_likeness likeness, const int64_t *steps, int64_t count, int clusters,
                      int32_t *labels) {
    ik_pool pool = {0};
    if (likeness != HMM_BY_PLACE)
        return ik_pool_release(&pool, cluster(&pool, problem, shape, series, likeness, steps, count,
                                              clusters, labels));
    label_by_place(series, steps, count, clusters, labels);
    return IK_OK;
}
