#include "gp/checks/checks.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    STAND_IN_FOLDS = 10,
    /* After a cg fit, folds are run only until about this many rows are tested. */
    ENOUGH_ROWS = 2000
};

int check_fold_count(const dataset *data, int64_t folds) {
    int64_t most = data->ordered ? data->distinct_keys - 1 : data->training.rows;
    if (folds <= most)
        return EXIT_OK;
    if (data->ordered)
        return BAD_INPUT("--cv %" PRId64 " needs more than that many values of --ordered-by in the "
                         "training rows, and there are %" PRId64,
                         folds, data->distinct_keys);
    return BAD_INPUT("--cv %" PRId64 " needs as many training rows, and there are %" PRId64, folds,
                     most);
}

int check_by_folds(fit_checks *checks, int64_t folds) {
    return forecast_folds(&checks->options, checks->data, folds, 0, checks->data->ordered,
                          &checks->crossed);
}

/* ---- Standing in for test rows ---- */

static int refit_alone(fit_checks *checks, ik_gp_options options, bool bounded) {
    int64_t rows = checks->data->training.rows, folds = STAND_IN_FOLDS;
    if (bounded && rows / ENOUGH_ROWS > folds)
        folds = rows / ENOUGH_ROWS;
    folds = folds < rows ? folds : rows;
    options.ranks = NULL;
    return forecast_folds(&options, checks->data, folds,
                          bounded ? (ENOUGH_ROWS * folds + rows - 1) / rows : 0, false,
                          &checks->stand_in);
}

int check_left_out(fit_checks *checks) {
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(checks->model, &summary)));
    bool refit = summary.leave_one_out_flatters && summary.rows > 1;
    checks->left_out = refit && checks->crossed.set ? &checks->crossed : &checks->stand_in;
    if (checks->left_out->set)
        return EXIT_OK;
    return refit ? refit_alone(checks, checks->options, false)
                 : forecast_left_out(checks->model, checks->data, &checks->stand_in);
}

/* Few hyperparameters cannot have learnt the rows, so each fold then costs one solve. */
static int hold_rows_back(fit_checks *checks, const ik_gp_summary *summary) {
    ik_gp_options options = checks->options;
    bool plain = !summary->outputs && strcmp(summary->likelihood, "gaussian") == 0;
    if (plain && summary->fitted_count && !summary->leave_one_out_flatters) {
        ik_gp_bound *held = NULL;
        TRY(NEW(held, summary->hyperparameter_count));
        for (int64_t i = 0; i < summary->hyperparameter_count; i++) {
            const ik_gp_hyperparameter *fitted = &summary->hyperparameters[i];
            held[i] = (ik_gp_bound){fitted->name, fitted->value, fitted->value};
        }
        options.bounds = held;
        options.bound_count = summary->hyperparameter_count;
        options.fixed = 1;
    }
    checks->stand_in.kept_hyperparameters = options.fixed;
    return refit_alone(checks, options, true);
}

int find_evidence(fit_checks *checks, const forecast **evidence) {
    *evidence = checks->tested.set    ? &checks->tested
                : checks->crossed.set ? &checks->crossed
                                      : &checks->stand_in;
    if ((*evidence)->set)
        return EXIT_OK;
    ik_gp_summary summary = {.size = sizeof summary};
    TRY(check(ik_gp_describe(checks->model, &summary)));
    if (strcmp(summary.solver, "cg") == 0 && summary.rows > 1)
        return hold_rows_back(checks, &summary);
    const forecast *reported = checks->left_out;
    int status = check_left_out(checks);
    checks->left_out = reported;
    return status;
}

/* ---- Unseen categories ---- */

/* A value that the schema lacks was named when the test table was read. */
static int report_unseen(const fit_checks *checks, const forecast *predicted, const char *kind) {
    const dataset *data = checks->data;
    unseen_tally tally = {0};
    int64_t rows = 0;
    for (int64_t row = 0; predicted->set && row < predicted->set->rows; row++) {
        if (predicted->unseen[row] < 0)
            continue;
        rows++;
        ik_column column = column_at(data->schema, predicted->unseen[row]);
        for (int64_t k = 0; k < column.category_count; k++)
            if (example_at(predicted->set, row)[column.first_input + k] == 1)
                unseen_add(&tally, column.name, column.categories[k]);
    }
    if (!tally.rows)
        tally = data->unlisted;
    tally.rows = rows;
    if (rows && !data->allow_unseen)
        return BAD_INPUT("the %s have the category %s, which was not seen in the fit", kind,
                         tally.names[0]);
    if (rows && !checks->quiet)
        unseen_note(&tally, predicted->scores->rows, kind);
    return EXIT_OK;
}

int check_test_rows(fit_checks *checks) {
    if (checks->data->test.rows)
        TRY(forecast_rows(checks->model, checks->data, &checks->data->test, &checks->tested));
    TRY(report_unseen(checks, &checks->tested, "test rows"));
    return report_unseen(checks, &checks->crossed, "cross-validated rows");
}

/* ---- Reporting ---- */

void describe_rows(const fit_checks *checks, const forecast *predicted, int64_t target,
                   char text[ROWS_TEXT_BYTES]) {
    int64_t rows = predicted->scores[target].rows, untested = 0;
    for (int64_t i = 0; i < predicted->set->rows; i++)
        untested += isnan(predicted->means[forecast_place(predicted, i, 0)]) != 0;
    if (predicted == &checks->tested)
        snprintf(text, ROWS_TEXT_BYTES, "%" PRId64 " test rows", rows);
    else if (!predicted->folds)
        snprintf(text, ROWS_TEXT_BYTES, "%" PRId64 " training rows, each left out in turn", rows);
    else if (predicted->kept_hyperparameters)
        snprintf(text, ROWS_TEXT_BYTES, "%" PRId64 " training rows, held back in folds", rows);
    else
        snprintf(text, ROWS_TEXT_BYTES, "%" PRId64 " rows in %s%" PRId64 " refitted folds%s", rows,
                 untested && !predicted->ordered ? "some of " : "", predicted->folds,
                 predicted->ordered ? ", each from earlier rows" : "");
}

static void print_scores(const fit_checks *checks, const forecast *predicted, int64_t target) {
    const ik_gp_scores *scores = &predicted->scores[target];
    char rows[ROWS_TEXT_BYTES];
    describe_rows(checks, predicted, target, rows);
    if (predicted == checks->left_out && !predicted->folds)
        snprintf(rows, sizeof rows, "%" PRId64 " left-out rows", scores->rows);
    if (checks->data->target_count > 1) {
        print_text(checks->data->target_names[target], 0);
        printf(". ");
    }
    if (checks->data->classes)
        printf("On %s: accuracy %.1f%%, log loss %.3f.\n", rows, 100 * scores->accuracy,
               scores->nll);
    else if (!scores->rows)
        puts("No tested row has a value.");
    else
        printf("On %s: RMSE %.4g, NLL %.3f, 95%% intervals cover %.1f%% (variance: %s).\n", rows,
               scores->rmse, scores->nll, 100 * scores->coverage95, predicted->variance);
}

void print_checks(const fit_checks *checks) {
    const forecast *left_out = checks->left_out;
    const forecast *shown[] = {left_out == &checks->crossed ? NULL : left_out, &checks->crossed,
                               &checks->tested};
    if (left_out && left_out->folds)
        puts(checks->data->target_count > 1
                 ? "Leaving one row out does not suit this model, so --loo refits folds."
                 : "Leaving one row out would flatter so many hyperparameters, so --loo refits "
                   "folds.");
    for (size_t i = 0; i < sizeof shown / sizeof(forecast *); i++)
        for (int64_t j = 0; shown[i] && shown[i]->set && j < checks->data->target_count; j++)
            print_scores(checks, shown[i], j);
}

/* By the folds, or else by the rows. */
static json_t *target_json(const fit_checks *checks, const forecast *predicted, int64_t target,
                           bool by_folds) {
    const ik_gp_scores *scores = &predicted->scores[target];
    const char *key = by_folds ? "folds" : "rows";
    json_int_t count = by_folds ? predicted->folds : scores->rows;
    if (checks->data->classes)
        return json_pack("{s:I, s:f, s:o?}", key, count, "accuracy", scores->accuracy, "log_loss",
                         json_real(scores->nll));
    return json_pack("{s:I, s:o?, s:o?, s:o?, s:s*}", key, count, "rmse", json_real(scores->rmse),
                     "nll", json_real(scores->nll), "coverage95", json_real(scores->coverage95),
                     "variance", by_folds ? NULL : predicted->variance);
}

/* Several targets' scores stand under their names. */
static json_t *scores_json(const fit_checks *checks, const forecast *predicted, bool by_folds) {
    if (checks->data->target_count == 1)
        return target_json(checks, predicted, 0, by_folds);
    json_t *each = json_object();
    int failed = 0;
    for (int64_t j = 0; j < checks->data->target_count; j++)
        failed |= json_object_set_new(each, checks->data->target_names[j],
                                      target_json(checks, predicted, j, by_folds));
    if (failed)
        json_decref(each);
    return failed ? NULL : json_pack("{s:o}", "targets", each);
}

int add_checks_json(const fit_checks *checks, json_t *result) {
    const forecast *crossed = &checks->crossed, *left_out = checks->left_out;
    int failed = 0;
    if (checks->tested.set)
        failed |= json_object_set_new(result, "test", scores_json(checks, &checks->tested, false));
    if (crossed->set)
        failed |= json_object_set_new(result, "cv", scores_json(checks, crossed, true));
    if (left_out)
        failed |= json_object_set_new(result, "loo", scores_json(checks, left_out, false));
    if (left_out && left_out->folds)
        failed |= json_object_set_new(json_object_get(result, "loo"), "refitted_folds",
                                      json_integer(left_out->folds));
    return failed;
}
