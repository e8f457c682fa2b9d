#include "gp/solver/cg/product.h"

#include <math.h>

/* Makes one pass's float32 points, and returns the root mean square of their size. */
static double narrow_points(const ik_gp_system *system, const double *lengthscale, float *points) {
    int64_t n = system->rows, dims = system->kernel.dims;
    double squares = 0;
    for (int64_t k = 0; k < dims; k++) {
        double centre = 0;
        for (int64_t i = 0; i < n; i++)
            centre += system->x[i * dims + k] / (double)n;
        for (int64_t i = 0; i < n; i++) {
            double scaled = (system->x[i * dims + k] - centre) / lengthscale[k];
            points[i * dims + k] = (float)fmin(fmax(scaled, -IK_GP_FAR_AWAY), IK_GP_FAR_AWAY);
            squares += scaled * scaled;
        }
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
    *product = (ik_gp_product){0};
    IK_TRY(ik_pool_allocate(pool, IK_HOST, n * IK_GP_BATCH, sizeof(double), &product->out));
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
    IK_TRY(IK_NEW(pool, product->narrow_in, n * IK_GP_BATCH));
    for (int64_t k = 0; k < dims; k++)
        product->ones[k] = 1;
    for (int pass = 0; pass < product->passes; pass++) {
        const ik_gp_job *job = &product->jobs[pass];
        double contrast = job->outputscale / system->mean_diagonal;
        double size =
            narrow_points(system, job->lengthscale.data, product->points + pass * n * dims);
        product->drift += 2e-7 * sqrt((double)n) * contrast + 1e-6 * size * sqrt(contrast);
    }
    return IK_OK;
}

typedef struct work {
    const ik_gp_product *product;
    const double *v;
    double *out;
    bool precise;
    double outputscale;        /* applied after the pass, as float32 may not hold it */
    double norms[IK_GP_BATCH]; /* float32 sees unit vectors, whatever the data's units */
} work;

static void narrow_rows(const void *context, int64_t first, int64_t end, int columns) {
    const work *w = context;
    for (int64_t i = first * columns; i < end * columns; i += columns)
        for (int c = 0; c < columns; c++)
            w->product->narrow_in[i + c] = (float)(w->v[i + c] / w->norms[c]);
}

static void add_rows(const void *context, int64_t first, int64_t end, int columns) {
    const work *w = context;
    const double *wide = w->product->out;
    const float *narrow = w->product->out;
    for (int64_t i = first * columns; i < end * columns; i += columns)
        for (int c = 0; c < columns; c++)
            w->out[i + c] +=
                w->outputscale * (w->precise ? wide[i + c] : w->norms[c] * narrow[i + c]);
}

/* out += weight x x^T v, for the input x of `axis`, or for ones if that is NULL. */
static void add_rank_one(const ik_gp_system *system, const ik_gp_axis *axis, double weight,
                         const work *w, int columns) {
    const double one = 1, *x = axis ? system->x + axis->column : &one;
    int64_t stride = axis ? system->kernel.dims : 0;
    double sums[IK_GP_BATCH] = {0};
    for (int64_t i = 0; i < system->rows; i++)
        for (int c = 0; c < columns; c++)
            sums[c] += x[i * stride] * w->v[i * columns + c];
    for (int64_t i = 0; i < system->rows; i++)
        for (int c = 0; c < columns; c++)
            w->out[i * columns + c] += weight * x[i * stride] * sums[c];
}

static void add_linear_terms(const ik_gp_system *system, const work *w, int columns) {
    const ik_gp_expression *expression = system->kernel.expression;
    double constant = 0;
    for (int t = 0; t < expression->term_count; t++)
        constant += expression->terms[t] ? 0 : expression->outputscales[t];
    for (int f = 0; f < expression->factor_count; f++) {
        const ik_gp_factor *factor = &expression->factors[f];
        if (factor->kind != IK_GP_LINEAR)
            continue;
        double weight = ik_gp_outputscale_with(expression, f);
        constant += weight * factor->extra;
        for (int k = 0; k < factor->axes; k++)
            add_rank_one(system, &ik_gp_axes(expression, f)[k], weight, w, columns);
    }
    if (constant > 0)
        add_rank_one(system, NULL, constant, w, columns);
}

ik_status ik_gp_multiply(const ik_gp_system *system, const ik_gp_product *product, bool precise,
                         const double *v, int columns, double *out) {
    ik_gp_batch batch = ik_gp_batch_of(system, columns);
    work w = {product, v, out, .precise = precise};
    ik_gp_scale_rows(batch, system->diagonal, v, out);
    if (!precise) {
        ik_gp_dots(batch, v, v, NULL, w.norms);
        for (int c = 0; c < columns; c++)
            w.norms[c] = w.norms[c] > 0 ? sqrt(w.norms[c]) : 1;
        ik_gp_for_rows(batch, narrow_rows, &w);
    }
    for (int pass = 0; pass < product->passes; pass++) {
        ik_gp_job job = product->jobs[pass];
        w.outputscale = job.outputscale;
        job.outputscale = 1;
        job.v =
            ik_view_row_major(precise ? (const void *)v : product->narrow_in, batch.rows, columns);
        job.out = ik_view_row_major(product->out, batch.rows, columns);
        if (!precise) {
            job.dtype = IK_FLOAT32;
            job.x1.data = job.x2.data = product->points + pass * batch.rows * job.x1.columns;
            job.lengthscale.data = product->ones;
            job.assume_narrow = true;
        }
        IK_TRY(ik_gp_run(system->device_set, IK_GP_PRODUCT, &job));
        ik_gp_for_rows(batch, add_rows, &w);
    }
    if (ik_gp_is_sum_of_tuned(&system->kernel))
        add_linear_terms(system, &w, columns);
    return IK_OK;
}
