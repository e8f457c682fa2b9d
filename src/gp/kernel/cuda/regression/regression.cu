/* The regressions of gp/kernel/regression.h on the GPU, a block for each point at a time. A point's
 * matrix stays in shared memory where it fits, and else in the workspace.
 *
 * Floor per point, for m neighbours, d inputs and rank r: m^2 / 2 kernel values of 2 d + 30 float64
 * operations, and m^3 / 6 + m^2 r / 2 FMAs. Sums over points run through fixed segments, which are
 * added in a fixed order.
 */
#include "gp/kernel/cuda/regression/block_kernel.cuh"
#include "gp/kernel/regression.h"

namespace {

constexpr int MOST_THREADS = 256, SHARED_DEPTH = 16, WORKSPACE_DEPTH = 128;
constexpr int64_t MOST_SEGMENTS = 16384, MOST_PARTIAL_SUMS = 1 << 24, MOST_SCRATCH = 1 << 26;

/* Where a block's arrays start, in doubles. The matrix comes first. */
struct Layout {
    int size, depth; /* `depth` columns of the basis are gathered at a time */
    int parameters, pitch;
    int vectors, axes, changes, end;

    Layout(const ik_gp_regression &job, bool by_axes, int depth)
        : size((int)ik_round_up(job.width + 1, PANEL)), depth(depth),
          parameters((int)ik_gp_regression_parameters(&job)), pitch((parameters + 1) | 1) {
        vectors = BlockFactor::numbers_before(size, size);
        axes = vectors + 6 * size + 2;
        changes = axes + (by_axes ? job.kernel->expression->axis_count * size : 0);
        end = changes + max(size * pitch, job.rank ? depth * (size + 2) : 0);
    }
};

struct Pass {
    ik_gp_regression job;
    Layout layout;
    const ik_gp_expression *expression;
    int dims;
    bool tuned;
    int64_t segment_points, segments, sum_count;
    double *partial, *scratch;
};

template <class Kernel> struct Regression {
    const Pass &pass;
    const ik_gp_regression &job;
    BlockFactor factor;
    double *noise, *work;
    double *residual; /* (-b, 1) */
    double *changes;  /* for each member: its side, then dC residual by each parameter */
    Kernel kernel;
    int own, pitch;

    __device__ __forceinline__ Regression(const Pass &pass, double *memory, int size, int64_t point)
        : pass(pass), job(pass.job), factor{size, memory, memory + pass.layout.vectors,
                                            memory + pass.layout.vectors + size},
          noise(factor.inverse + size + 2), work(noise + size), residual(work + size),
          changes(memory + pass.layout.changes),
          kernel({pass.expression,
                  job.rows.x,
                  job.points.x,
                  pass.dims,
                  {size, (int32_t *)(residual + size), point}},
                 memory + pass.layout.axes, pass.tuned),
          own(size - 1), pitch(pass.layout.pitch) {}

    /* A vacancy stands on any row, and is then left out of the factor. */
    __device__ __forceinline__ void list_members() const {
        const int32_t *list = job.neighbours + kernel.members.point * job.width;
        FOR_THREADS (i, 0, own + 1) {
            int32_t row = i < job.width ? list[i] : -1;
            kernel.members.rows[i] = row < 0 ? max(list[0], 0) : row;
            factor.least[i] = i == own ? 0 : row < 0 ? INFINITY : IK_GP_LEAST_PIVOT;
            bool noisy = i < own ? job.rows.diagonal : job.points.diagonal;
            noise[i] =
                noisy ? *kernel.members.find(i, job.rows.diagonal, job.points.diagonal, 1) : 0;
        }
    }

    /* The changes' memory holds the gathered columns. */
    __device__ __forceinline__ void subtract_basis(int first_column) const {
        int depth = (int)ik_min(pass.layout.depth, ik_round_up(job.rank - first_column, PANEL));
        Strided basis = {changes, own + 3};
        __syncthreads();
        for (int start = 0; start < depth; start += PANEL)
            FOR_THREADS (index, 0, (own + 1) * PANEL) {
                int i = index / PANEL, k = start + index % PANEL;
                const double *row =
                    kernel.members.find(i, job.rows.basis, job.points.basis, job.rank);
                (basis + i)[k] = first_column + k < job.rank ? row[first_column + k] : 0;
            }
        __syncthreads();
        for (int first = 0; first <= own; first += BAND)
            factor.update_band(first, depth, [&](int k) { return basis + k * basis.pitch; });
    }

    __device__ __forceinline__ void regress() const {
        list_members();
        __syncthreads();
        kernel.fill(factor);
        __syncthreads();
        FOR_THREADS (i, 0, own + 1) {
            double &variance = factor.at(i, i);
            variance += noise[i] + (i < own ? job.jitter * variance : 0);
            factor.least[i] *= variance;
        }
        for (int k = 0; k < job.rank; k += pass.layout.depth)
            subtract_basis(k);
        factor.factor();
    }

    __device__ __forceinline__ void store_list(const double *from, double sign, double *to) const {
        FOR_THREADS (i, 0, job.width)
            to[kernel.members.point * job.width + i] = sign * from[i];
    }

    __device__ __forceinline__ void find_residual() const {
        FOR_THREADS (i, 0, own + 1)
            work[i] = i < own ? -factor.at(own, i) : 0;
        factor.substitute_back(work, residual);
        if (threadIdx.x == 0)
            residual[own] = 1;
        __syncthreads();
    }

    __device__ __forceinline__ void find_changes() const {
        int p = pass.layout.parameters;
        FOR_THREADS (i, 0, own + 1) {
            double *row = changes + i * pitch;
            row[0] = job.rows.values
                         ? *kernel.members.find(i, job.rows.values, job.points.values, 1)
                     : i < job.width ? job.sides[kernel.members.point * job.width + i]
                                     : 0;
            work[i] = row[0];
            if (!p)
                continue;
            for (int k = 1; k < p; k++)
                row[k] = 0;
            kernel.add_changes(i, residual, row + 1);
            if (pass.tuned) /* C times the residual is (0, d) */
                row[p - 1] = (i == own ? factor.last_pivot() : 0) - noise[i] * residual[i];
            row[p] = residual[i];
        }
        __syncthreads();
        FOR_THREADS (k, 0, p + 1)
            factor.substitute_forward({changes + k, pitch});
        __syncthreads();
    }

    /* After forward substitution, a change's last entry is that of d over sqrt(d), and the others
     * are L^T times that of b. */
    __device__ __forceinline__ void add_to(double *sums, bool is_first) const {
        int p = pass.layout.parameters;
        double d = factor.last_pivot(), precision = 1 / d, error = 0;
        for (int i = 0; job.rows.values && i <= own; i++)
            error = fma(residual[i], work[i], error);
        double by_side = job.rows.values ? 2 * error * precision : 1;
        double by_variance = job.rows.values ? precision - error * precision * error * precision
                                             : job.by_variance[kernel.members.point];
        FOR_THREADS (s, 0, pass.sum_count) {
            int pair = s - p - 1, k = pair < 0 ? s : (int)((sqrt(8.0 * pair + 1) + 1) / 2);
            int l = pair < 0 ? 0 : pair - k * (k - 1) / 2 + 1;
            Strided a = {changes + k, pitch}, b = {changes + l, pitch};
            double dot = 0;
            for (int j = 0; j < own; j++)
                dot = fma(a[j], b[j], dot);
            double term = l                        ? (a[own] * b[own] / 2 + dot) * precision
                          : k                      ? by_variance * sqrt(d) * a[own] - by_side * dot
                          : !job.rows.values       ? 0
                          : d > job.least_variance ? log(d) + error * error * precision
                                                   : NAN;
            sums[s] = is_first ? term : sums[s] + term;
        }
    }

    __device__ __forceinline__ void run(double *sums, bool is_first) const {
        regress();
        if (job.variances && threadIdx.x == 0)
            job.variances[kernel.members.point] = factor.last_pivot() < 0 ? 0 : factor.last_pivot();
        if (job.weights || job.sums)
            find_residual();
        if (job.weights)
            store_list(residual, -1, job.weights);
        if (job.sums || job.sides)
            find_changes();
        if (job.sums)
            add_to(sums, is_first);
        __syncthreads();
        if (!job.sides)
            return;
        FOR_THREADS (i, 0, own + 1)
            work[i] = changes[i * pitch];
        factor.substitute_back(work, residual);
        store_list(residual, 1, job.sides);
    }
};

/* Knowing that the memory is shared gives its loads their own, faster instructions. */
template <class Kernel, bool SHARED>
__global__ void __launch_bounds__(MOST_THREADS, 2) regress(const __grid_constant__ Pass pass) {
    extern __shared__ __align__(16) double shared[];
    double *memory =
        SHARED || !pass.scratch ? shared : pass.scratch + (int64_t)blockIdx.x * pass.layout.end;
    for (int64_t segment = blockIdx.x; segment < pass.segments; segment += gridDim.x) {
        int64_t first = segment * pass.segment_points;
        for (int64_t point = first; point < ik_min(first + pass.segment_points, pass.job.count);
             point++)
            Regression<Kernel>(pass, memory, pass.layout.size, point)
                .run(pass.partial + segment * pass.sum_count, point == first);
    }
}

/* A warp for each sum. */
__global__ void add_segments(const __grid_constant__ Pass pass) {
    double sum = 0;
#pragma unroll 16
    for (int64_t segment = threadIdx.x; segment < pass.segments; segment += WARP)
        sum += pass.partial[segment * pass.sum_count + blockIdx.x];
    sum = sum_of_lanes(sum);
    if (threadIdx.x == 0)
        pass.job.sums[blockIdx.x] += sum;
}

ik_status launch(const ik_queue *queue, const void *context, size_t *used) {
    const ik_gp_regression &job = *(const ik_gp_regression *)context;
    const ik_gp_expression *expression = job.kernel->expression;
    bool is_sum = ik_gp_is_sum_of_tuned(job.kernel) && expression->factor_count;
    Pass pass = {job, Layout(job, is_sum, SHARED_DEPTH)};
    bool fits = pass.layout.end * sizeof(double) <= (size_t)queue->gpu->max_shared_bytes;
    if (!fits)
        pass.layout = Layout(job, is_sum, WORKSPACE_DEPTH);
    pass.dims = (int)job.kernel->dims;
    pass.tuned = ik_gp_tuned_factor(job.kernel);
    pass.sum_count = ik_gp_regression_sums(&job);
    int64_t most =
        job.sums ? ik_min(MOST_SEGMENTS, 1 + MOST_PARTIAL_SUMS / pass.sum_count) : job.count;
    pass.segment_points = ik_ceil_div(job.count, most);
    int64_t blocks = pass.segments = ik_ceil_div(job.count, pass.segment_points);
    if (!fits)
        blocks = ik_min(
            blocks, ik_min(2 * queue->gpu->multiprocessors, 1 + MOST_SCRATCH / pass.layout.end));

    ik_arena arena = ik_arena_at(queue->workspace);
    void *copy = ik_arena_take(&arena, 1, ik_gp_expression_bytes(expression));
    pass.expression = (const ik_gp_expression *)copy;
    pass.partial = IK_TAKE(&arena, double, pass.segments *pass.sum_count);
    pass.scratch = IK_TAKE(&arena, double, fits ? 0 : blocks *pass.layout.end);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(
        ik_queue_copy(queue, copy, expression, ik_gp_expression_bytes(expression), IK_TO_DEVICE));
    auto kernel = !is_sum ? regress<AnyKernel, false>
                  : fits  ? regress<SumKernel, true>
                          : regress<SumKernel, false>;
    IK_TRY(ik_cuda_launch(queue, "regressing on neighbours", kernel, blocks,
                          ik_min(ik_round_up(pass.layout.size, WARP), MOST_THREADS),
                          fits ? pass.layout.end * sizeof(double) : 0, pass));
    return ik_cuda_launch(queue, "adding segments", add_segments, pass.sum_count, WARP, 0, pass);
}

} // namespace

const ik_gp_routine ik_gp_regress_gpu = launch;
