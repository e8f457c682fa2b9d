#include "gp/solver/cg/product.h"

#include <math.h>

/* Makes one pass's float32 points, and returns the root mean square of their size. */
static double narrow_points(const ik_gp_system *system, const double *centre,
                            const double *lengthscale, float *points) {
    int64_t n = system->rows, dims = system->kernel.dims;
    double squares = 0;
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < dims; k++) {
            double scaled = (system->x[i * dims + k] - centre[k]) / lengthscale[k];
            bool near = fabs(scaled) < IK_GP_FAR_AWAY;
            points[i * dims + k] = (float)(near ? scaled : copysign(IK_GP_FAR_AWAY, scaled));
            squares += scaled * scaled;
        }
    return sqrt(squares / (double)n);
}

static ik_status add_pass(ik_gp_system *system, int f, ik_gp_product *product) {
    const ik_gp_expression *expression = system->kernel.expression;
    ik_gp_job *job = &product->jobs[product->passes++];
    int64_t dims = system->kernel.dims;
    double *lengthscale;
    IK_TRY(IK_NEW(&system->state, lengthscale, dims));
    *job = ik_gp_own_job(system);
    job->expression = NULL;
    job->kind = expression->factors[f].kind;
    job->outputscale = ik_gp_outputscale_with(expression, f);
    job->lengthscale.data = lengthscale;
    for (int64_t k = 0; k < dims; k++)
        lengthscale[k] = INFINITY;
    for (int k = 0; k < expression->factors[f].axes; k++) {
        const ik_gp_axis *axis = &ik_gp_axes(expression, f)[k];
        lengthscale[axis->column] = ik_gp_distance_scale(job->kind) / axis->scale;
    }
    return IK_OK;
}

ik_status ik_gp_product_open(ik_gp_system *system, ik_gp_product *product) {
    const ik_gp_expression *expression = system->kernel.expression;
    ik_pool *pool = &system->state;
    int64_t n = system->rows, dims = system->kernel.dims;
    ik_gp_worker *first = system->device_set->workers;
    double *centre;
    *product = (ik_gp_product){.diagonal = system->diagonal};
    IK_TRY(IK_GP_UPLOAD(pool, first, product->diagonal, n));
    IK_TRY(ik_pool_allocate(pool, first->queue.device, n * IK_GP_BATCH, sizeof(double),
                            &product->out));
    if (!ik_gp_is_sum_of_tuned(&system->kernel)) {
        product->jobs[product->passes++] = ik_gp_own_job(system);
        product->drift = INFINITY;
        return IK_OK;
    }
    for (int f = 0; f < expression->factor_count; f++)
        if (expression->factors[f].kind != IK_GP_LINEAR)
            IK_TRY(add_pass(system, f, product));
    IK_TRY(IK_NEW(pool, product->points, product->passes * n * dims));
    IK_TRY(IK_NEW(pool, product->ones, dims));
    IK_TRY(IK_NEW_ON(pool, first->queue.device, product->narrow_in, n * IK_GP_BATCH));
    IK_TRY(IK_NEW(pool, product->linear_sums, dims * IK_GP_BATCH));
    IK_TRY(IK_NEW(&system->scratch, centre, dims));
    for (int64_t k = 0; k < dims; k++) {
        product->ones[k] = 1;
        centre[k] = 0;
    }
    for (int64_t i = 0; i < n; i++)
        for (int64_t k = 0; k < dims; k++)
            centre[k] += system->x[i * dims + k] / (double)n;
    for (int pass = 0; pass < product->passes; pass++) {
        const ik_gp_job *job = &product->jobs[pass];
        double contrast = job->outputscale / system->mean_diagonal;
        double size =
            narrow_points(system, centre, job->lengthscale.data, product->points + pass * n * dims);
        product->drift += 2e-7 * sqrt((double)n) * contrast + 1e-6 * size * sqrt(contrast);
    }
    return IK_OK;
}

/* out += X W X^T v, for the inputs X and their weights W. */
static ik_status add_linear_terms(const ik_gp_system *system, const ik_gp_product *product,
                                  ik_gp_batch batch, const double *v, double *out) {
    int64_t dims = system->kernel.dims;
    ik_dense x = ik_dense_packed(system->x, dims, batch.rows);
    ik_dense sums = ik_dense_packed(product->linear_sums, batch.columns, dims);
    IK_TRY(ik_gp_dense_multiply(batch.worker,
                                (ik_dense_product){ik_dense_packed(v, batch.columns, batch.rows), x,
                                                   sums, .transpose_b = true, .alpha = 1}));
    for (int64_t k = 0; k < dims; k++) {
        double weight = ik_gp_linear_weight(system->kernel.expression, k);
        for (int c = 0; c < batch.columns; c++)
            sums.data[k * batch.columns + c] *= weight;
    }
    return ik_gp_dense_multiply(
        batch.worker, (ik_dense_product){sums, x, ik_dense_packed(out, batch.columns, batch.rows),
                                         .alpha = 1, .beta = 1});
}

static ik_status add_terms_without_pass(const ik_gp_system *system, const ik_gp_product *product,
                                        ik_gp_batch batch, const double *v, double *out) {
    const ik_gp_expression *expression = system->kernel.expression;
    double constant = 0, sums[IK_GP_BATCH];
    for (int t = 0; t < expression->term_count; t++)
        constant += expression->terms[t] ? 0 : expression->outputscales[t];
    for (int f = 0; f < expression->factor_count; f++)
        if (expression->factors[f].kind == IK_GP_LINEAR)
            constant += ik_gp_outputscale_with(expression, f) * expression->factors[f].extra;
    if (product->passes < expression->factor_count)
        IK_TRY(add_linear_terms(system, product, batch, v, out));
    if (constant == 0)
        return IK_OK;
    IK_TRY(ik_gp_dots(batch, v, NULL, sums));
    for (int c = 0; c < batch.columns; c++)
        sums[c] *= constant;
    return ik_gp_combine(batch, ik_gp_ones, sums, (ik_gp_terms){.to = out});
}

/* product->out = K v for one pass, without its outputscale, which float32 may not hold. */
static ik_status run_pass(const ik_gp_system *system, const ik_gp_product *product, int pass,
                          bool precise, ik_view v) {
    ik_gp_job job = product->jobs[pass];
    size_t bytes = (size_t)(v.rows * v.columns) * (precise ? sizeof(double) : sizeof(float));
    job.outputscale = 1;
    job.v = v;
    job.out = ik_view_row_major(product->out, v.rows, v.columns);
    if (!precise) {
        job.dtype = IK_FLOAT32;
        job.x1.data = job.x2.data = product->points + pass * v.rows * job.x1.columns;
        job.lengthscale.data = product->ones;
        job.assume_narrow = true;
    }
    IK_TRY(ik_gp_share_array(system->device_set, IK_GP_IN, &job.v.data, bytes));
    IK_TRY(ik_gp_share_array(system->device_set, IK_GP_OUT, &job.out.data, bytes));
    IK_TRY(ik_gp_run(system->device_set, IK_GP_PRODUCT, &job));
    return ik_gp_unshare(system->device_set);
}

ik_status ik_gp_multiply(const ik_gp_system *system, const ik_gp_product *product, bool precise,
                         const double *v, int columns, double *out) {
    ik_gp_batch batch = ik_gp_batch_of(system, system->device_set->workers, columns);
    double norms[IK_GP_BATCH], scales[IK_GP_BATCH];
    IK_TRY(ik_gp_combine(batch, NULL, NULL, (ik_gp_terms){out, v, .weights = product->diagonal}));
    if (!precise) { /* float32 sees unit vectors, whatever the data's units */
        IK_TRY(ik_gp_dots(batch, v, v, norms));
        for (int c = 0; c < columns; c++) {
            norms[c] = norms[c] > 0 ? sqrt(norms[c]) : 1;
            scales[c] = 1 / norms[c];
        }
        IK_TRY(ik_gp_combine(batch, NULL, scales,
                             (ik_gp_terms){product->narrow_in, v, .to_floats = true}));
    }
    for (int pass = 0; pass < product->passes; pass++) {
        const void *in = precise ? (const void *)v : product->narrow_in;
        IK_TRY(
            run_pass(system, product, pass, precise, ik_view_row_major(in, batch.rows, columns)));
        for (int c = 0; c < columns; c++)
            scales[c] = product->jobs[pass].outputscale * (precise ? 1 : norms[c]);
        IK_TRY(ik_gp_combine(batch, ik_gp_ones, scales,
                             (ik_gp_terms){out, product->out, .from_floats = !precise}));
    }
    return ik_gp_is_sum_of_tuned(&system->kernel)
               ? add_terms_without_pass(system, product, batch, v, out)
               : IK_OK;
}
