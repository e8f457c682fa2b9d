#include "gp/checks/cautions.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Coverage is poor if it is below this, and so far below 95% that chance would rarely explain it.
 */
static const double poor_coverage = 0.9, rare_chance = 0.02;

static int compare_rows(const void *a, const void *b, void *bytes) {
    return memcmp(*(const double *const *)a, *(const double *const *)b, *(size_t *)bytes);
}

/* Among the training and the test rows together. */
static int count_repeats(const dataset *data, int64_t *repeats) {
    int64_t n = data->training.rows, all = n + data->test.rows;
    size_t bytes = (size_t)(data->training.inputs + data->target_count) * sizeof(double);
    const double **rows = NULL;
    TRY(resize(&rows, (size_t)all, sizeof(double *)));
    for (int64_t i = 0; i < all; i++)
        rows[i] = i < n ? example_at(&data->training, i) : example_at(&data->test, i - n);
    qsort_r(rows, (size_t)all, sizeof(double *), compare_rows, &bytes);
    for (int64_t i = 1; i < all; i++)
        *repeats += compare_rows(&rows[i - 1], &rows[i], &bytes) == 0;
    free(rows);
    return EXIT_OK;
}

/* Of sound 95% intervals missing this many rows or more. */
static double chance_of_missing(int64_t misses, int64_t rows) {
    double chance = 0, n = (double)rows;
    for (int64_t count = misses; count <= rows; count++) {
        double k = (double)count;
        chance += exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * log(0.05) +
                      (n - k) * log(0.95));
    }
    return chance;
}

/* The first target whose intervals do, or -1. */
static int64_t poorly_covered(const dataset *data, const forecast *predicted) {
    for (int64_t j = 0; predicted->set && j < data->target_count; j++) {
        const ik_gp_scores *scores = &predicted->scores[j];
        if (scores->coverage95 < poor_coverage &&
            chance_of_missing(llround((1 - scores->coverage95) * (double)scores->rows),
                              scores->rows) < rare_chance)
            return j;
    }
    return -1;
}

int find_cautions(const fit_checks *checks, cautions *found) {
    const dataset *data = checks->data;
    bool tested = poorly_covered(data, &checks->tested) >= 0;
    const forecast *poor = tested                ? &checks->tested
                           : checks->crossed.set ? &checks->crossed
                                                 : &checks->stand_in;
    int64_t repeats = 0;
    if (!data->classes && !data->counts) /* which repeat by nature */
        TRY(count_repeats(data, &repeats));
    if (repeats)
        snprintf(
            found->texts[found->count++], sizeof found->texts[0],
            "%" PRId64 " of %" PRId64 " rows %s of another, in inputs and target. Copies make the "
            "noise look smaller%s than it is: remove them unless they are separate measurements",
            repeats, data->training.rows + data->test.rows,
            repeats == 1 ? "is a duplicate" : "are duplicates",
            checks->tested.set || checks->crossed.set ? ", and the test look easier," : "");
    int64_t target = tested || poor->folds ? poorly_covered(data, poor) : -1;
    char which[32] = "";
    if (data->target_count > 1)
        snprintf(which, sizeof which, " of target %" PRId64, target + 1);
    if (target >= 0)
        snprintf(
            found->texts[found->count++], sizeof found->texts[0],
            "poor coverage%s: the 95%% intervals hold only %.0f%% of the %s rows, so they are too "
            "narrow. Look for outliers and for test rows unlike the training rows, or try more "
            "rows, a rougher kernel such as matern32, or --likelihood student_t or heteroscedastic",
            which, floor(100 * poor->scores[target].coverage95),
            tested ? "test" : "cross-validated");
    if (checks->crossed.fell_short || checks->stand_in.fell_short)
        snprintf(found->texts[found->count++], sizeof found->texts[0],
                 "the fit of a fold did not converge, so the folds' scores may be inexact");
    return EXIT_OK;
}
