/* The results that a prediction has for each row and output, from normal beliefs about the process.
 */
#ifndef IK_GP_MODEL_PREDICT_RESULTS_H
#define IK_GP_MODEL_PREDICT_RESULTS_H

#include "gp/model/model.h"
#include "gp/model/target/outcome.h"

enum {
    IK_GP_MEAN,
    IK_GP_DEVIATION,
    IK_GP_LOWER,
    IK_GP_UPPER,
    IK_GP_LOG_DENSITY,
    IK_GP_LEAST_LEVEL,
    IK_GP_RESULTS
};

typedef struct ik_gp_results {
    const ik_gp_model *model;
    const ik_gp_prediction *request;
    int64_t rows, outputs;
    double width;                   /* of half the interval of a standard normal */
    double *columns[IK_GP_RESULTS]; /* [rows, outputs], where asked for */
    double *actual;                 /* likewise; the caller sets it */
    double *mean, *deviation;       /* [rows]: the caller's beliefs, about one output at a time */
} ik_gp_results;

/* Checks one result, or `actual`, which may be NULL. `anchor` gives the device, and may be NULL. */
ik_status ik_gp_check_result(const char *name, const ik_tensor *result, int64_t rows,
                             int64_t outputs, const ik_operand *anchor);

/* Checks the request's results of that shape, and makes room for them. */
ik_status ik_gp_results_open(ik_pool *pool, const ik_gp_model *model,
                             const ik_gp_prediction *request, int64_t rows,
                             const ik_operand *anchor, ik_gp_results *results);

/* Fills in the outputs that belong to this part, or to this correlated output, from the beliefs.
 * Those include the noise that is normal, if the request does. */
ik_status ik_gp_results_add(ik_gp_results *results, int64_t index, const ik_gp_model *part);

ik_status ik_gp_results_write(ik_gp_results *results);

/* What a part's beliefs lack, to be an outcome. */
ik_gp_outcome ik_gp_outcome_of(const ik_gp_model *part, bool include_noise);

#endif
