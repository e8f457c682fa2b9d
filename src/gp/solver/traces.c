#include "gp/solver/traces.h"

#include <isokern/random.h>

#include <string.h>

/* Away from the low streams of the user's seed, which splits and epochs take. */
static const uint64_t first_probe_stream = 0x6770000000000001;

ik_status ik_gp_traces_begin(ik_gp_system *system, ik_gp_determinant *result,
                             ik_gp_trace_sums *sums) {
    int64_t columns = ik_gp_derivative_columns(&system->kernel);
    *sums = (ik_gp_trace_sums){.system = system, .result = result};
    memset(result->inverse_diagonal, 0, (size_t)system->rows * sizeof(double));
    if (!result->traces)
        return IK_OK;
    IK_TRY(IK_NEW(&system->scratch, sums->derivatives, columns));
    memset(sums->derivatives, 0, (size_t)columns * sizeof(double));
    return IK_OK;
}

void ik_gp_traces_add_rows(ik_gp_trace_sums *sums, const double *by_row, int64_t rows,
                           double weight) {
    int64_t columns = ik_gp_derivative_columns(&sums->system->kernel);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < columns; k++)
            sums->derivatives[k] += weight * by_row[i * columns + k];
}

static ik_status add_derivatives(ik_pool *pool, ik_gp_trace_sums *sums, const double *u,
                                 const double *w) {
    ik_gp_system *system = sums->system;
    int64_t n = system->rows, columns = ik_gp_derivative_columns(&system->kernel);
    double *by_row;
    IK_TRY(IK_NEW(pool, by_row, n * columns));
    ik_gp_job job = ik_gp_own_job(system);
    job.u = ik_view_row_major(u, n, IK_GP_BATCH);
    job.v = ik_view_row_major(w, n, IK_GP_BATCH);
    job.out = ik_view_row_major(by_row, n, columns);
    IK_TRY(ik_gp_run(system->device_set, IK_GP_DERIVATIVE, &job));
    ik_gp_traces_add_rows(sums, by_row, n, 1);
    return IK_OK;
}

ik_status ik_gp_traces_add_probes(ik_gp_trace_sums *sums, const double *u, const double *w,
                                  double z_dot_w) {
    ik_pool pool = {0};
    for (int64_t i = 0; i < sums->system->rows * IK_GP_BATCH; i++)
        sums->result->inverse_diagonal[i / IK_GP_BATCH] += u[i] * w[i];
    sums->of_identity += z_dot_w;
    return sums->derivatives ? ik_pool_release(&pool, add_derivatives(&pool, sums, u, w)) : IK_OK;
}

void ik_gp_traces_end(ik_gp_trace_sums *sums) {
    const ik_gp_system *system = sums->system;
    ik_gp_determinant *result = sums->result;
    double probes = result->probes ? result->probes : 1, of_kernel = sums->of_identity;
    for (int64_t i = 0; i < system->rows; i++) {
        of_kernel -= system->diagonal[i] * result->inverse_diagonal[i]; /* K = A - D */
        result->inverse_diagonal[i] /= probes;
    }
    if (!result->traces)
        return;
    ik_gp_by_parameter(&system->kernel, sums->derivatives, of_kernel, result->traces);
    for (int k = 0; k < system->kernel.expression->parameter_count; k++)
        result->traces[k] /= probes;
}

ik_status ik_gp_probe_signs(const ik_gp_system *system, int batch, int64_t count, uint32_t *words) {
    ik_random_key key = {.seed = system->seed, .stream = first_probe_stream + (uint64_t)batch};
    ik_tensor out = ik_vector(words, IK_HOST, IK_UINT32, count);
    return ik_random_bits(NULL, &key, 0, &out);
}

typedef struct spreading {
    const uint32_t *words;
    const int32_t *order;
    double *z;
} spreading;

static void spread_rows(const void *context, int64_t first, int64_t end, int columns) {
    const spreading *work = context;
    for (int64_t i = first; i < end; i++)
        for (int c = 0; c < columns; c++)
            work->z[i * columns + c] = ik_gp_sign(work->words[work->order ? work->order[i] : i], c);
}

void ik_gp_spread_signs(const ik_gp_system *system, const uint32_t *words, const int32_t *order,
                        double *z) {
    ik_gp_for_rows(ik_gp_batch_of(system, system->device_set->host, IK_GP_BATCH), spread_rows,
                   &(spreading){words, order, z});
}
