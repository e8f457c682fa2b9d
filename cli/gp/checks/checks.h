/* How well a fit does on rows that it has not seen. */
#ifndef CLI_GP_CHECKS_CHECKS_H
#define CLI_GP_CHECKS_CHECKS_H

#include "gp/checks/forecast.h"
#include "gp/checks/progress.h"

/* The caller sets the first group. The forecasts start as zeros, and stay so unless needed. */
typedef struct fit_checks {
    ik_gp_model *model;
    const dataset *data;
    ik_gp_options options; /* of the fit; their `user` is its progress_bar */
    bool quiet;

    forecast tested;          /* the test rows */
    forecast crossed;         /* by --cv */
    forecast stand_in;        /* the training rows, where --loo or the plot needed more */
    const forecast *left_out; /* what --loo reports: one of the two above */
} fit_checks;

/* Refuses more folds than the training rows can fill. */
int check_fold_count(const dataset *data, int64_t folds);

/* Every rank takes part in this one, and the first alone in the others. */
int check_by_folds(fit_checks *checks, int64_t folds);

/* Leaves each row out, unless that flatters the fit, which folds that are refitted do not. */
int check_left_out(fit_checks *checks);

/* Also notes, or refuses, the unseen categories of the test rows and of --cv. */
int check_test_rows(fit_checks *checks);

/* The best evidence at hand, or else some of bounded cost. */
int find_evidence(fit_checks *checks, const forecast **evidence);

/* As in "150 test rows". */
enum { ROWS_TEXT_BYTES = 128 };
void describe_rows(const fit_checks *checks, const forecast *predicted, int64_t target,
                   char text[ROWS_TEXT_BYTES]);

void print_checks(const fit_checks *checks);

/* Nonzero if memory runs out. */
int add_checks_json(const fit_checks *checks, json_t *result);

#endif
