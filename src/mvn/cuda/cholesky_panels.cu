/* Large Cholesky factors, with one launch for each panel of SIDE columns.
 *
 * A block takes a square tile of what is left of the lower triangle, and subtracts the previous
 * panel's terms. The blocks of the present panel then finish it. Each of those factors the diagonal
 * tile for itself, since waiting for one of them would take another launch.
 *
 * Floor: d^3 / 6 FMAs a matrix, or for a few matrices the chain of d square roots. Each L_ij takes
 * one FMA per k < j, ascending, and then the reciprocal of L_jj.
 */
#include "mvn/cuda/staging.cuh"

namespace {

constexpr int SIDE = MVN_PANEL, THREADS = 128;
constexpr int WARPS = THREADS / WARP, OWN = SIDE / WARPS; /* a thread's entries of a tile */
static_assert(SIDE == WARP, "a lane for each row or column");

template <typename T> using tile = T[SIDE][pitch_for<T>(SIDE)];

/* One matrix. An unfinished diagonal tile is kept in the spare space at the top of its column,
 * where the other blocks can still read it while its own writes the result. */
template <typename T> struct matrix {
    const mvn_cholesky &job;
    int64_t in;
    T *out;

    __device__ T &at(int i, int j) const { return out[ik_view_offset(job.out.item, i, j)]; }
    __device__ T &unfinished(int i, int j) const {
        return at(i / SIDE == j / SIDE ? i % SIDE : i, j);
    }

    /* A thread's entries of the tile at (top, left), padded with the identity. */
    __device__ __forceinline__ void load(T (&own)[OWN], int top, int left, bool is_given) const {
        const int j = left + threadIdx.x % WARP, first = top + threadIdx.x / WARP * OWN;
        const T *given = (const T *)job.in.item.data + in;
        unsigned differing = 0;
#pragma unroll
        for (int e = 0, i = first; e < OWN; e++, i++) {
            own[e] = i == j;
            if (i < job.d && j <= i && is_given) {
                own[e] = given[ik_view_offset(job.in.item, i, j)];
                differing |= (own[e] != given[ik_view_offset(job.in.item, j, i)]) << e;
            } else if (i < job.d && j <= i) {
                own[e] = unfinished(i, j);
            }
        }
#pragma unroll 1
        for (int e = 0; !job.lower_only && differing >> e; e++) {
            T mean = differing >> e & 1
                         ? (T)mvn_symmetric_entry(job.dtype, &job.in, in, first + e, j)
                         : 0;
#pragma unroll
            for (int other = 0; other < OWN; other++)
                own[other] = other == e && differing >> e & 1 ? mean : own[other];
        }
    }

    /* A finished tile, with zeros past the last row. */
    __device__ __forceinline__ void load(tile<T> &to, int top, int left) const {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int e = 0, r = threadIdx.x / WARP * OWN; e < OWN; e++, r++)
            to[r][lane] = top + r < job.d ? at(top + r, left + lane) : 0;
    }

    __device__ __forceinline__ void clear(int top, int left) const {
        const int j = left + threadIdx.x % WARP;
#pragma unroll
        for (int e = 0, i = top + threadIdx.x / WARP * OWN; e < OWN; e++, i++)
            if (j < job.d)
                at(i, j) = 0;
    }
};

/* own -= rows columns^T */
template <typename T>
__device__ __forceinline__ void subtract(T (&own)[OWN], const tile<T> &rows,
                                         const tile<T> &columns) {
    constexpr int SIZE = packet<T>::SIZE;
#pragma unroll 2
    for (int k = 0; k < SIDE; k += SIZE) {
        T right[SIZE];
        load_entries(right, &columns[threadIdx.x % WARP][k], 1, SIZE, BY_PACKET);
#pragma unroll
        for (int e = 0; e < OWN; e++) {
            T left[SIZE];
            load_entries(left, &rows[threadIdx.x / WARP * OWN + e][k], 1, SIZE, BY_PACKET);
#pragma unroll
            for (int c = 0; c < SIZE; c++)
                own[e] = fma(-left[c], right[c], own[e]);
        }
    }
}

/* A square root and its reciprocal, or NaN. Unlike sqrt and division this does not branch, so other
 * work can hide its latency. */
template <typename T> __device__ __forceinline__ void find_root(T x, T &root, T &reciprocal) {
    T guess = rsqrt(x), rough = x * guess;
    root = fma(fma(-rough, rough, x), guess / 2, rough);
    reciprocal = fma(fma(-root, guess, (T)1), guess, guess);
}

/* One warp turns `width` columns of the two tiles into L, a row of each for each lane. Returns the
 * last entry of the diagonal, which any NaN in the diagonal tile has reached. */
template <typename T>
__device__ __forceinline__ T finish(tile<T> &diagonal, tile<T> &below, tile<T> &columns,
                                    int width) {
    const int lane = threadIdx.x;
    T upper[SIDE], lower[SIDE], root = 0, reciprocal;
    load_entries(upper, diagonal[lane], 1, SIDE, BY_PACKET);
    load_entries(lower, below[lane], 1, SIDE, BY_PACKET);
    T pivot = diagonal[0][0];
#pragma unroll
    for (int j = 0; j < SIDE; j++) {
        if (j % OWN == 0 && j >= width)
            break;
        find_root(pivot, root, reciprocal);
        upper[j] = lane == j ? root : upper[j] * reciprocal;
        lower[j] *= reciprocal;
        if (j + 1 == SIDE)
            break;
        pivot = __shfl_sync(ALL_LANES, fma(-upper[j], upper[j], upper[j + 1]), j + 1);
        columns[j][lane] = upper[j];
        __syncwarp();
        T column[SIDE];
        load_entries(column, columns[j], 1, SIDE, BY_PACKET);
#pragma unroll
        for (int c = j + 1; c < SIDE; c++) {
            upper[c] = fma(-upper[j], column[c], upper[c]);
            lower[c] = fma(-lower[j], column[c], lower[c]);
        }
    }
    store_entries(diagonal[lane], 1, SIDE, BY_PACKET, upper, (T)1);
    store_entries(below[lane], 1, SIDE, BY_PACKET, lower, (T)1);
    return root;
}

/* The tiles of a matrix go by columns, so those that take longest start first. The panel's first
 * block finishes both the diagonal tile and the one below it. */
template <typename T>
__global__ void __launch_bounds__(THREADS) factor_panel(const __grid_constant__ mvn_cholesky job,
                                                        int panel, int tiles, int64_t *bad_index) {
    __shared__ packet<T> memory[3][sizeof(tile<T>) / sizeof(packet<T>)];
    tile<T> &rows = (tile<T> &)memory[0], &columns = (tile<T> &)memory[1];
    const int64_t item = blockIdx.x / tiles;
    const int64_t outer = item / job.batch.rows, row = item - outer * job.batch.rows;
    const matrix<T> whole = {job, mvn_offset(&job.batch, &job.in, outer, row),
                             item_at<T>(job.batch, job.out, outer, row)};
    int left = panel, top = panel + (1 + blockIdx.x % tiles) * SIDE;
    const bool is_first = top == panel + SIDE, is_last_panel = panel + SIDE >= job.d;
    for (const int end = (int)ik_round_up(job.d, SIDE); top >= end && !is_first;) {
        left += SIDE;
        top += left - end;
    }

    T own[OWN], corner[OWN];
    whole.load(own, top, left, panel == 0);
    if (left == panel)
        whole.load(corner, left, left, panel == 0);
    if (panel > 0) {
        whole.load(rows, top, panel - SIDE);
        whole.load(columns, left, panel - SIDE);
        __syncthreads();
        if (!is_last_panel)
            subtract(own, rows, columns);
        if (left == panel)
            subtract(corner, columns, columns);
    }
    const int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * OWN, j = left + lane;
    if (left > panel) {
#pragma unroll
        for (int e = 0, i = top + first; e < OWN; e++, i++)
            if (i < job.d && j <= i)
                whole.unfinished(i, j) = own[e];
        return;
    }

    __syncthreads();
#pragma unroll
    for (int e = 0; e < OWN; e++) {
        rows[first + e][lane] = own[e];
        columns[first + e][lane] = corner[e];
    }
    __syncthreads();
    if (threadIdx.x < WARP) {
        T last = finish(columns, rows, (tile<T> &)memory[2], job.d - panel);
        if (isnan(last) && is_first && lane == 0)
            ik_cuda_report_bad_index(bad_index, mvn_offset(&job.batch, &job.index, outer, row));
    }
    __syncthreads();
#pragma unroll
    for (int e = 0, r = first; e < OWN; e++, r++) {
        if (top + r < job.d)
            whole.at(top + r, j) = rows[r][lane];
        if (is_first && left + r < job.d && j < job.d)
            whole.at(left + r, j) = lane <= r ? columns[r][lane] : 0;
    }
    /* Zeros above the diagonal, in each spare tile once it has been read for the last time. */
    if (panel > 0 && !is_last_panel)
        whole.clear(left, top);
    if (is_first && panel > SIDE)
        whole.clear(0, panel - SIDE);
    if (is_last_panel)
        whole.clear(0, panel);
}

} // namespace

ik_status mvn_cholesky_in_panels(const ik_queue *queue, const mvn_cholesky *job) {
    const int64_t items = mvn_outers(&job->batch) * job->batch.rows;
    auto kernel = job->dtype == IK_FLOAT32 ? factor_panel<float> : factor_panel<double>;
    for (int panel = 0; panel < job->d; panel += SIDE) {
        const int across = (int)ik_ceil_div(job->d - panel, SIDE);
        const int tiles = (int)ik_max(1, across * (across + 1) / 2 - 1);
        IK_TRY(launch_over(queue, "factoring a panel", kernel, items * tiles, 1, THREADS, 0, *job,
                           panel, tiles, queue->bad_index));
    }
    return IK_OK;
}
