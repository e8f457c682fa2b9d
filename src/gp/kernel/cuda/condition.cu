/* Conditioning each point on its nearest rows: a warp finds them, then a block factors their
 * kernel matrix, with the point itself as the last row. */
#include "gp/kernel/cuda/expression.cuh"

namespace {

constexpr int SEARCH_WARPS = 4, PANEL = 8, MAX_ORDER = IK_GP_MAX_NEIGHBOURS + 1;
/* A block of the summaries' covariances in shared memory, padded against bank conflicts. */
constexpr int SUMMARY_ROWS = 32, SUMMARY_DEPTH = 64, SUMMARY_PITCH = SUMMARY_ROWS + 2;
constexpr int64_t FACTOR_SCRATCH_BYTES = 256 << 20, MOST_FACTORS = 2048;

/* The best candidates so far, in a warp's shared memory. The capacity is a power of two. */
struct Shortlist {
    double *distances;
    int32_t *rows;
    int capacity, count;

    /* A bitonic sort by distance and then row, which keeps the first `keep`. */
    __device__ void prune(int keep) {
        int lane = threadIdx.x % WARP;
        for (int i = count + lane; i < capacity; i += WARP) {
            distances[i] = INFINITY;
            rows[i] = -1;
        }
        __syncwarp();
        for (int run = 2; run <= capacity; run *= 2)
            for (int gap = run / 2; gap > 0; gap /= 2) {
                for (int pair = lane; pair < capacity / 2; pair += WARP) {
                    int a = 2 * pair - (pair & (gap - 1)), b = a + gap;
                    double first = distances[a], second = distances[b];
                    int32_t first_row = rows[a], second_row = rows[b];
                    bool farther = first > second || (first == second && first_row > second_row);
                    if (farther == !(a & run)) {
                        distances[a] = second, distances[b] = first;
                        rows[a] = second_row, rows[b] = first_row;
                    }
                }
                __syncwarp();
            }
        count = min(count, keep);
    }
};

/* Less the query's own prior, which orders nothing. */
__device__ double expression_distance(const ik_gp_job &job, int64_t row, int64_t point) {
    const double *other = point_of(job.x2, ik_min(point, job.x2.rows - 1));
    return ik_gp_job_prior(&job, other) -
           2 * expression_between(job.expression, point_of(job.x1, row), other);
}

template <bool PLAIN>
__global__ void __launch_bounds__(SEARCH_WARPS *WARP)
    find_nearest(Pairs<double> pairs, ik_gp_job job, int capacity, int32_t *neighbours) {
    extern __shared__ double lists[];
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, keep = job.neighbour_count;
    int64_t row = (int64_t)blockIdx.x * SEARCH_WARPS + warp;
    if (row >= job.x1.rows)
        return;
    Shortlist list = {lists + warp * capacity,
                      (int32_t *)(lists + SEARCH_WARPS * capacity) + warp * capacity, capacity, 0};
    const double *query = packed_at(pairs.rows, pairs.dims, row);
    int64_t visible = job.x2.rows;
    double limit = INFINITY;
    for (int64_t first = 0; first < visible; first += BLOCK) {
        const double *points = pairs.points + first * pairs.dims + lane;
        double t[BLOCK / WARP] = {};
#pragma unroll 4
        for (int64_t k = 0; PLAIN && k < pairs.dims; k++)
#pragma unroll
            for (int i = 0; i < BLOCK / WARP; i++) {
                double difference =
                    (query[k * BLOCK] - points[k * BLOCK + i * WARP]) * pairs.frame.scales[k];
                t[i] = fma(difference, difference, t[i]);
            }
#pragma unroll
        for (int i = 0; i < BLOCK / WARP; i++) {
            int64_t point = first + i * WARP + lane;
            if (!PLAIN)
                t[i] = expression_distance(job, row, point);
            bool closer = t[i] < limit && point < visible;
            unsigned takers = __ballot_sync(~0U, closer);
            if (closer) {
                int slot = list.count + __popc(takers & ((1U << lane) - 1));
                list.distances[slot] = t[i];
                list.rows[slot] = (int32_t)point;
            }
            list.count += __popc(takers);
        }
        if (list.count > capacity - BLOCK) {
            list.prune(keep);
            limit = list.distances[keep - 1];
        }
    }
    list.prune(keep);
    for (int i = lane; i < keep; i += WARP)
        neighbours[row * keep + i] = list.rows[i];
}

/* One point's system. Thread i owns row i; row `count` is the point itself. */
template <bool PLAIN> struct LocalFactor {
    double *matrix; /* column-major, blockDim.x apart */
    const int32_t *nearest;
    int count;

    __device__ double &at(int row, int column) const { return matrix[column * blockDim.x + row]; }

    __device__ void kernel_row(const ik_gp_job &job, const double *scales, const double *own,
                               int first, double (&a)[PANEL]) const {
        const double *others[PANEL];
#pragma unroll
        for (int q = 0; q < PANEL; q++) {
            others[q] = &element<double>(job.x2, nearest[min(first + q, count - 1)], 0);
            a[q] = 0;
        }
        for (int64_t k = 0; PLAIN && k < job.x2.columns; k++)
#pragma unroll
            for (int q = 0; q < PANEL; q++) {
                double difference = (own[k] - others[q][k]) * scales[k];
                a[q] = fma(difference, difference, a[q]);
            }
        if (PLAIN)
            map_distances<false, PANEL>(job.kind, a);
#pragma unroll
        for (int q = 0; q < PANEL; q++) {
            a[q] =
                PLAIN ? a[q] * job.outputscale : expression_between(job.expression, own, others[q]);
            if (threadIdx.x == first + q && threadIdx.x < count)
                a[q] += job.noise[nearest[threadIdx.x]] + IK_GP_LOCAL_JITTER * a[q];
        }
    }

    /* Leaves in the lower triangle what the summaries explain of each covariance, and returns what
     * they do of this row's variance. */
    __device__ double explain(const ik_gp_job &job, int64_t row, double *shared) const {
        double(*block)[SUMMARY_PITCH] = (double(*)[SUMMARY_PITCH])shared;
        int i = threadIdx.x, width = (int)job.summaries1.columns;
        const double *own = i < count ? &element<double>(job.summaries2, nearest[i], 0)
                                      : &element<double>(job.summaries1, row, 0);
        for (int first = 0; first < count; first += SUMMARY_ROWS) {
            double sums[SUMMARY_ROWS] = {};
            bool active = i >= first && i <= count;
            for (int start = 0; start < width; start += SUMMARY_DEPTH) {
                int depth = min(SUMMARY_DEPTH, width - start);
                for (int index = i; index < SUMMARY_ROWS * SUMMARY_DEPTH; index += blockDim.x) {
                    int q = index / SUMMARY_DEPTH, p = index % SUMMARY_DEPTH;
                    if (p < depth)
                        block[p][q] = element<double>(
                            job.summaries2, nearest[min(first + q, count - 1)], start + p);
                }
                __syncthreads();
#pragma unroll 4
                for (int p = 0; p < (active ? depth : 0); p++) {
                    double value = own[start + p];
#pragma unroll
                    for (int q = 0; q < SUMMARY_ROWS; q++)
                        sums[q] = fma(value, block[p][q], sums[q]);
                }
                __syncthreads();
            }
#pragma unroll
            for (int q = 0; q < SUMMARY_ROWS; q++)
                if (active)
                    at(i, first + q) = sums[q];
        }
        double squares = 0;
        for (int p = 0; i == count && p < width; p++)
            squares = fma(own[p], own[p], squares);
        return squares;
    }

    /* Left-looking, PANEL columns at a time. Returns the sum of squares of this thread's row. */
    __device__ double factor(const ik_gp_job &job, const double *scales, const double *own,
                             double *shared) const {
        double(*pivots)[PANEL] = (double(*)[PANEL])shared, (*panel)[PANEL] = pivots + PANEL;
        int i = threadIdx.x;
        double squares = 0;
        for (int first = 0; first < count; first += PANEL) {
            for (int index = i; index < first * PANEL; index += blockDim.x)
                panel[index / PANEL][index % PANEL] =
                    at(min(first + index % PANEL, count), index / PANEL);
            __syncthreads();
            double a[PANEL] = {};
            bool active = i >= first && i <= count;
            if (active) {
                kernel_row(job, scales, own, first, a);
#pragma unroll
                for (int q = 0; q < PANEL; q++)
                    a[q] -= job.summaries1.data ? at(i, first + q) : 0;
#pragma unroll 4
                for (int p = 0; p < first; p++) {
                    double l = at(i, p);
#pragma unroll
                    for (int q = 0; q < PANEL; q++)
                        a[q] = fma(-l, panel[p][q], a[q]);
                }
            }
#pragma unroll
            for (int q = 0; q < PANEL; q++) {
                if (i >= first && i < first + PANEL)
                    pivots[q][i - first] = a[q];
                __syncthreads();
                if (first + q >= count || !active || i < first + q)
                    continue;
                double inverse = rsqrt(pivots[q][q]), l = a[q] * inverse;
                at(i, first + q) = l;
                squares = fma(l, l, squares);
#pragma unroll
                for (int r = q + 1; r < PANEL; r++)
                    a[r] = fma(-l * inverse, pivots[q][r], a[r]);
            }
            __syncthreads();
        }
        return squares;
    }
};

template <bool PLAIN>
__global__ void __launch_bounds__(MAX_ORDER)
    condition_on(ik_gp_job job, const double *scales, const int32_t *neighbours, double *scratch) {
    extern __shared__ __align__(16) double shared[];
    int i = threadIdx.x, size = job.neighbour_count;
    for (int64_t row = blockIdx.x; row < job.x1.rows; row += gridDim.x) {
        const int32_t *nearest = neighbours + row * size;
        LocalFactor<PLAIN> local = {scratch + (int64_t)blockIdx.x * blockDim.x * blockDim.x,
                                    nearest, __syncthreads_count(i < size && nearest[i] >= 0)};
        const double *own = i < local.count ? &element<double>(job.x2, nearest[i], 0)
                                            : &element<double>(job.x1, row, 0);
        double explained = job.summaries1.data ? local.explain(job, row, shared) : 0;
        double squares = local.factor(job, scales, own, shared);
        /* After a breakdown the variance so far is still an upper bound. */
        bool broken = __syncthreads_or(!isfinite(squares));
        if (i == local.count)
            element<double>(job.out, row, 0) =
                fmax((PLAIN ? job.outputscale : ik_gp_job_prior(&job, own)) - explained -
                         (broken ? 0 : squares),
                     0.0);
    }
}

} // namespace

ik_status ik_gp_condition_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    int64_t m = job->x1.rows, order = ik_round_up(job->neighbour_count + 1, WARP);
    int64_t factors = ik_min(ik_min(m, MOST_FACTORS), FACTOR_SCRATCH_BYTES / (order * order * 8));
    ik_arena arena = ik_arena_at(queue->workspace);
    Pairs<double> pairs = lay_out_pairs<double>(arena, job);
    double *scratch = IK_TAKE(&arena, double, factors *order *order);
    int32_t *neighbours = IK_TAKE(&arena, int32_t, m * job->neighbour_count);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;

    int capacity = 4 * BLOCK;
    while (capacity < 2 * job->neighbour_count)
        capacity *= 2;
    int64_t shared_doubles =
        ik_max((PANEL + order) * PANEL, job->summaries1.data ? SUMMARY_DEPTH * SUMMARY_PITCH : 0);
    IK_TRY(pack_pairs(queue, job, pairs));
    IK_TRY(ik_cuda_launch(queue, "finding the nearest rows",
                          job->expression ? find_nearest<false> : find_nearest<true>,
                          ik_ceil_div(m, SEARCH_WARPS), SEARCH_WARPS * WARP,
                          SEARCH_WARPS * capacity * (sizeof(double) + sizeof(int32_t)), pairs, *job,
                          capacity, neighbours));
    return ik_cuda_launch(queue, "conditioning on the nearest rows",
                          job->expression ? condition_on<false> : condition_on<true>, factors,
                          order, shared_doubles * sizeof(double), *job, pairs.frame.scales,
                          neighbours, scratch);
}
