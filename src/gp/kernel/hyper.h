/* A kernel's structure and hyperparameters, with the noise. */
#ifndef IK_GP_KERNEL_HYPER_H
#define IK_GP_KERNEL_HYPER_H

#include "gp/kernel/kernel.h"
#include "runtime/pool.h"

#include <isokern/gp.h>

typedef enum ik_gp_role {
    IK_GP_LENGTHSCALE,
    IK_GP_PERIOD,
    IK_GP_ALPHA,
    IK_GP_SIGMA,
    IK_GP_OUTPUTSCALE,
    IK_GP_NOISE
} ik_gp_role;

typedef struct ik_gp_parameter {
    ik_gp_role role;
    int owner;      /* its factor, or for an outputscale its term */
    int64_t column; /* or -1 */
    bool in_column_units;
    bool isotropic; /* a length scale that equals its factor's others */
    bool written;   /* in the expression */
    bool given;     /* there or in the options */
} ik_gp_parameter;

typedef struct ik_gp_hyper {
    int64_t count; /* the expression's parameters, then the noise */
    ik_gp_parameter *parameters;
    double *values;

    /* ik_gp_hyper_update derives these from the values. */
    ik_gp_kernel kernel;
    ik_gp_expression *expression;
    double *lengthscale;
    double noise;
} ik_gp_hyper;

/* What an expression may refer to. Either array may be NULL: for x0, x1, ... and for raw units. */
typedef struct ik_gp_inputs {
    int64_t count;
    const char *const *names;
    const double *scales; /* one fitted unit, in each input's own */
    double target_scale;
    const ik_schema *schema; /* optional: says which inputs are dates or times */
} ik_gp_inputs;

/* Values as written: none, one for every axis, or one each. */
typedef struct ik_gp_written {
    int64_t count;
    double *values;
    bool *in_days; /* per value: it had a unit of time */
} ik_gp_written;

typedef struct ik_gp_written_factor {
    ik_gp_kind kind;
    int64_t column_count, *columns;    /* NULL for all inputs */
    ik_gp_written lengthscale, second; /* the period, alpha or sigma_0 */
    bool isotropic;
} ik_gp_written_factor;

typedef struct ik_gp_terms_written {
    int count;
    uint32_t members[IK_GP_MAX_TERMS];
    double outputscales[IK_GP_MAX_TERMS]; /* 0 where none is written */
} ik_gp_terms_written;

typedef struct ik_gp_formula {
    int factor_count;
    ik_gp_written_factor factors[IK_GP_MAX_FACTORS];
    ik_gp_terms_written terms;
} ik_gp_formula;

/* NULL means matern52. */
ik_status ik_gp_parse_formula(ik_pool *pool, const char *text, const ik_gp_inputs *inputs,
                              ik_gp_formula *formula);

/* Values that the formula lacks come from the options, or else are 1, and 0.1 for the noise. */
ik_status ik_gp_hyper_build(ik_pool *pool, const ik_gp_formula *formula,
                            const ik_gp_options *options, const ik_gp_inputs *inputs,
                            ik_gp_hyper *hyper);

/* The two above, for the options' kernel. */
ik_status ik_gp_read_hyper(ik_pool *pool, const ik_gp_options *options, const ik_gp_inputs *inputs,
                           ik_gp_hyper *hyper);

/* Call it after changing the values. */
void ik_gp_hyper_update(ik_gp_hyper *hyper);

/* Whether this is an isotropic length scale that is not its factor's first. */
bool ik_gp_repeats_previous(const ik_gp_hyper *hyper, int64_t index);

/* Refuses a value whose squares or products would overflow. */
ik_status ik_gp_check_value(ik_gp_role role, double value);

/* What a value is multiplied by for users: a period is in its column's own units. */
double ik_gp_shown_unit(const ik_gp_parameter *parameter, const ik_gp_inputs *inputs);

/* As in "rbf_2.lengthscale[age]", where the owner and the column may each be left out. */
typedef struct ik_gp_label {
    char owner[24];
    const char *role, *column;
    char numbered[24];
} ik_gp_label;

void ik_gp_label_of(const ik_gp_hyper *hyper, int64_t index, const ik_gp_inputs *inputs,
                    ik_gp_label *label);
bool ik_gp_label_matches(const ik_gp_label *label, const char *pattern);

/* As snprintf. */
int ik_gp_print_label(const ik_gp_label *label, char *text, size_t capacity);

/* Every hyperparameter's full name and shown value. */
ik_status ik_gp_list_hyper(ik_pool *pool, const ik_gp_hyper *hyper, const ik_gp_inputs *inputs,
                           ik_gp_hyperparameter **list);

#endif
