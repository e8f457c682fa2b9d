/* Gaussian densities and moments, with a step in each lane.
 *
 * Floor per step and state: window^2 / 2 FMAs for each.
 * A density's sums ascend over the window, within one lane. A slot's moments ascend over its steps
 * in each lane, and the lanes are added after every CHUNK steps.
 */
#include "hmm/gaussian/kernels.h"

#include "hmm/scan/cpu/vectors.h"
#include "runtime/threads.h"

enum {
    GROUP = IK_VECTOR_REGISTERS / 8, /* vectors, or columns, that share a block's loads */
    DENSITY_TASK = 1024,
    CHUNK = 960,
    CHUNK_VECTORS = CHUNK / LANES,
    RUN = 12, /* vectors of differences, which stay in the first cache */
    MOST_SLOTS = 128
};

static void plan(hmm_emission_job *job) {
    const int64_t window = job->shape.window, states = job->shape.states;
    const int64_t vectors = (window + states) * CHUNK_VECTORS + (window + HMM_BLOCK) * RUN +
                            hmm_moment_count(job->shape);
    job->slots = ik_min(hmm_most_slots(job, CHUNK / 2), MOST_SLOTS);
    job->work_bytes = (size_t)vectors * sizeof(vreal);
}

/* Column c of some steps' windows goes to to[c * stride]. Returns the lanes that are observed; the
 * others get zeros. */
static vmask load_windows(const hmm_emission_job *job, int64_t first, int64_t end, vreal *to,
                          int64_t stride) {
    const int window = job->shape.window, features = job->shape.features;
    const int64_t *windows = job->windows + first;
    bool is_regular = first + LANES <= end && windows[0] >= 0;
    for (int lane = 1; is_regular && lane < LANES; lane++)
        is_regular = windows[lane] == windows[0] + (int64_t)lane * features;
    vmask is_observed = {0};
    if (is_regular) {
        vload_columns(to, stride,
                      (ik_view){(double *)job->x + windows[0], LANES, window, features, 1});
        return ~is_observed;
    }
    for (int lane = 0; lane < LANES; lane++) {
        is_observed[lane] = -(first + lane < end && windows[lane] >= 0);
        for (int c = 0; c < window; c++)
            ((double *)&to[c * stride])[lane] = is_observed[lane] ? job->x[windows[lane] + c] : 0;
    }
    return is_observed;
}

/* `u` and `r` are [window, GROUP]. */
IK_INLINE void sum_squares(hmm_shape shape, const double *parameters, const vreal *u, vreal *r,
                           vreal squares[GROUP]) {
    const double *map = parameters + hmm_map_at(shape);
    for (int j = 0; j < shape.window; j++) {
        IK_UNROLL
        for (int v = 0; v < GROUP; v++) {
            const vreal difference = u[j * GROUP + v] - parameters[HMM_ORIGIN + j];
            if (shape.is_diagonal)
                squares[v] = vfma(difference * map[j], difference * map[j], squares[v]);
            else
                r[j * GROUP + v] = difference;
        }
    }
    for (int top = 0; !shape.is_diagonal && top < shape.features; top += HMM_BLOCK) {
        vreal z[HMM_BLOCK][GROUP] = {0};
        const int64_t end = ik_min(shape.window - shape.features + top + HMM_BLOCK, shape.window);
        const double *rows = map + (int64_t)top * shape.window;
        for (int64_t j = 0; j < end; j++) {
            IK_UNROLL
            for (int at = 0; at < HMM_BLOCK * GROUP; at++) {
                const int64_t i = at / GROUP, v = at % GROUP;
                z[i][v] = vfma(vsplat(rows[i * shape.window + j]), r[j * GROUP + v], z[i][v]);
            }
        }
        IK_UNROLL
        for (int at = 0; at < HMM_BLOCK * GROUP; at++)
            squares[at % GROUP] =
                vfma(z[at / GROUP][at % GROUP], z[at / GROUP][at % GROUP], squares[at % GROUP]);
    }
}

static void densities_task(void *context, int64_t task, int thread) {
    const hmm_emission_job *job = context;
    const hmm_shape shape = job->shape;
    const int64_t count = hmm_parameter_count(shape);
    vreal *u = (vreal *)(job->work + (size_t)thread * job->work_bytes);
    vreal *r = u + (int64_t)shape.window * GROUP, *out = r + (int64_t)shape.window * GROUP;
    const int64_t end = ik_min((task + 1) * DENSITY_TASK, job->steps);
    const ik_view table = ik_view_row_major(job->table, end, shape.states);
    for (int64_t first = task * DENSITY_TASK; first < end; first += (int64_t)GROUP * LANES) {
        vmask is_observed[GROUP];
        for (int64_t v = 0; v < GROUP; v++)
            is_observed[v] = load_windows(job, ik_min(first + v * LANES, end), end, u + v, GROUP);
        for (int64_t state = 0; state < shape.states; state++) {
            const double *parameters = job->parameters + state * count;
            vreal squares[GROUP] = {0};
            sum_squares(shape, parameters, u, r, squares);
            IK_UNROLL
            for (int v = 0; v < GROUP; v++)
                out[state * GROUP + v] =
                    (vreal)(is_observed[v] & (vmask)vfma(vsplat(-0.5), squares[v],
                                                         vsplat(parameters[HMM_NORMALISER])));
        }
        for (int64_t v = 0; v < GROUP && first + v * LANES < end; v++)
            vstore_columns(rows_from(table, first + v * LANES), out + v, GROUP);
    }
}

/* Adds to `height` rows of the moments, from `top`. `r` is [window + HMM_BLOCK, RUN]. */
IK_INLINE void add_products(const vreal *r, const vreal *weights, int count, int top,
                            const int height, vreal *moments) {
    for (int left = 0; left < top + height; left += GROUP) {
        vreal sums[HMM_BLOCK][GROUP] = {0};
        for (int64_t v = 0; v < count; v++) {
            IK_UNROLL
            for (int i = 0; i < height; i++) {
                const vreal weighted = weights[v] * r[(top + i) * RUN + v];
                IK_UNROLL
                for (int j = 0; j < GROUP; j++)
                    sums[i][j] = vfma(weighted, r[(left + j) * RUN + v], sums[i][j]);
            }
        }
        IK_UNROLL
        for (int at = 0; at < height * GROUP; at++) {
            const int64_t i = top + at / GROUP, j = left + at % GROUP;
            if (j <= i)
                moments[i * (i + 1) / 2 + j] += sums[at / GROUP][at % GROUP];
        }
    }
}

/* `u` is [window, RUN]. */
static void add_run(hmm_shape shape, const double *centre, const vreal *u, const vreal *weights,
                    int count, vreal *r, vreal *moments) {
    const int64_t window = shape.window;
    if (shape.is_diagonal) {
        for (int64_t j = 0; j < window; j++) {
            vreal squares = vsplat(0), sum = vsplat(0);
            for (int64_t v = 0; v < count; v++) {
                const vreal difference = u[j * RUN + v] - centre[j];
                squares = vfma(weights[v] * difference, difference, squares);
                sum = vfma(weights[v], difference, sum);
            }
            moments[j] += squares;
            moments[window + j] += sum;
        }
        for (int64_t v = 0; v < count; v++)
            moments[2 * window] += weights[v];
        return;
    }
    for (int64_t j = 0; j < window; j++) {
        const double at = centre[j];
        IK_UNROLL
        for (int64_t v = 0; v < RUN; v++)
            r[j * RUN + v] = u[j * RUN + v] - at;
    }
    int top = 0;
    for (; top + HMM_BLOCK <= window + 1; top += HMM_BLOCK)
        add_products(r, weights, count, top, HMM_BLOCK, moments);
    for (; top + 2 <= window + 1; top += 2)
        add_products(r, weights, count, top, 2, moments);
    if (top <= window)
        add_products(r, weights, count, top, 1, moments);
}

static bool has_weight(const vreal *weights, int count) {
    vreal sum = vsplat(0);
    for (int v = 0; v < count; v++)
        sum += weights[v];
    return vless_bits(vsplat(0), sum);
}

static void moments_task(void *context, int64_t slot, int thread) {
    const hmm_emission_job *job = context;
    const hmm_shape shape = job->shape;
    const int64_t window = shape.window, count = hmm_moment_count(shape);
    vreal *u = (vreal *)(job->work + (size_t)thread * job->work_bytes);
    vreal *weights = u + window * CHUNK_VECTORS;
    vreal *r = weights + (int64_t)shape.states * CHUNK_VECTORS;
    vreal *moments = r + (window + HMM_BLOCK) * RUN;
    for (int64_t at = 0; at < (window + HMM_BLOCK) * RUN; at++)
        r[at] = vsplat(1);
    double *partial = job->partials + slot * shape.states * count;
    memset(partial, 0, (size_t)(shape.states * count) * sizeof *partial);
    const ik_view table = ik_view_row_major(job->table, job->steps, shape.states);
    const int64_t end = job->steps * (slot + 1) / job->slots;
    const unsigned mode = ik_flush_subnormals(IK_FLUSH_RESULTS);
    for (int64_t first = job->steps * slot / job->slots; first < end; first += CHUNK) {
        const int64_t vectors = ik_ceil_div(ik_min(CHUNK, end - first), LANES);
        for (int64_t v = 0; v < vectors; v++) {
            const vmask is_observed = load_windows(job, first + v * LANES, end,
                                                   u + v / RUN * RUN * window + v % RUN, RUN);
            vload_columns(weights + v, vectors, rows_from(table, first + v * LANES));
            for (int64_t at = v; at < shape.states * vectors; at += vectors)
                weights[at] = (vreal)(is_observed & (vmask)weights[at]);
        }
        for (int64_t state = 0; state < shape.states; state++) {
            const double *centre =
                job->parameters + state * hmm_parameter_count(shape) + hmm_centre_at(shape);
            memset(moments, 0, (size_t)count * sizeof *moments);
            for (int64_t v = 0; v < vectors; v += RUN) {
                const vreal *own = weights + state * vectors + v;
                const int length = (int)ik_min(RUN, vectors - v);
                if (has_weight(own, length))
                    add_run(shape, centre, u + v * window, own, length, r, moments);
            }
            for (int64_t at = 0; at < count; at++)
                partial[state * count + at] += sum_lanes(moments[at]);
        }
    }
    ik_restore_subnormals(mode);
}

static ik_status densities(const ik_queue *queue, const hmm_emission_job *job) {
    return ik_parallel_for(job->threads, queue->cancel, ik_ceil_div(job->steps, DENSITY_TASK),
                           densities_task, (void *)job);
}

static ik_status moments(const ik_queue *queue, const hmm_emission_job *job) {
    IK_TRY(ik_parallel_for(job->threads, queue->cancel, job->slots, moments_task, (void *)job));
    const int64_t count = job->shape.states * hmm_moment_count(job->shape);
    memset(job->moments, 0, (size_t)count * sizeof *job->moments);
    for (int64_t slot = 0; slot < job->slots; slot++)
        for (int64_t at = 0; at < count; at++)
            job->moments[at] += job->partials[slot * count + at];
    return IK_OK;
}

const hmm_emission_kernels IK_ISA_NAME(hmm_emission_kernels) = {false, plan, densities, moments};
