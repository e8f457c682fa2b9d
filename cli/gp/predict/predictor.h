/* What gp predict does with a batch of points, wherever they come from. */
#ifndef CLI_GP_PREDICT_PREDICTOR_H
#define CLI_GP_PREDICT_PREDICTOR_H

#include "output.h"
#include "table_file.h"

enum { BATCH_ROWS = 4096, RESULTS = 4 };

typedef struct predictor {
    ik_gp_model *model;
    ik_gp_summary summary;
    ik_column first_used; /* the first column that the kernel reads */
    const char *variance; /* NULL for means alone */
    bool with_noise, allow_unseen;
    double width; /* of half the interval, in deviations */
    char result_names[RESULTS][32];
    output out;

    /* Of the latest batch, or of all so far. */
    double means[BATCH_ROWS], deviations[BATCH_ROWS];
    int64_t unseen[BATCH_ROWS];
    const char *variance_used;
    bool converged;
} predictor;

/* `level` is the text of --level, or NULL. */
int predictor_set_level(predictor *p, const char *level);

/* `known_noise` has a variance for each point, or is NULL. */
int predictor_run(predictor *p, double *points, int64_t rows, int64_t inputs, double *known_noise);

/* Each adds its fields to a line, and ends it. A negative `point` has no results. */
void put_result_names(const predictor *p);
void put_results(const predictor *p, int64_t point);

/* For rows that came without known variances: says so, if the fit had some. */
void warn_of_absent_noise(const predictor *p, const char *source);

/* The two sources of points. They open the output. */
int predict_table(predictor *p, const char *path, const table_flags *flags,
                  const char *noise_column, const char *output_path);
int predict_horizon(predictor *p, const char *steps, const char *output_path);

#endif
