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
    bool with_noise, allow_unseen, classes;
    double level;
    int64_t outputs, result_count; /* 0 outputs for one; and the columns that are written */
    char **result_names;
    output out;

    /* Of the latest batch, or of all so far. */
    double *results[RESULTS]; /* the mean, the deviation and the interval, by row and output */
    int64_t unseen[BATCH_ROWS];
    const char *variance_used;
    bool converged;
} predictor;

/* `level` is the text of --level, or NULL. */
int predictor_set_level(predictor *p, const char *level);

/* Loads the model, onto the devices named or the default for NULL. */
int load_model(const char *path, const char *device_names, ik_gp_model **model);

/* Once it has its model and its level. */
int predictor_open(predictor *p);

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
