/* Sums over rows: partial sums in the dtype, and their fold in float64.
 *
 * Summation order: slot s takes rows s, s + slots, and so on, ascending, so that neighbouring
 * threads read neighbouring rows. A fold divides its terms likewise among a group of threads whose
 * size depends only on their count, and adds the group's totals as a tree.
 */
#include "mvn/cuda/common.cuh"

namespace {

constexpr int THREADS = 128, FOLD_THREADS = 256;
constexpr int SIDE = 4; /* a thread takes SIDE entries of a vector, or SIDE x SIDE of a matrix */

struct sum_plan {
    int64_t outers, threads;
    int across, tiles; /* of one result */
    access left, right, out;
};

/* Writes entries j to j + SIDE - 1 of the result's row that starts at `offset`. */
template <typename T>
__device__ __forceinline__ void emit(const mvn_sum &job, access mode, int64_t offset, int j,
                                     T (&sums)[SIDE]) {
    offset += j * job.out.item.column_stride;
    auto update = [&](auto *out) {
        std::remove_pointer_t<decltype(out)> entries[SIDE];
        load_entries(entries, out, job.out.item.column_stride, job.adds ? job.d - j : 0, mode);
#pragma unroll
        for (int c = 0; c < SIDE; c++)
            entries[c] += sums[c];
        store_entries(out, job.out.item.column_stride, job.d - j, mode, entries,
                      decltype(+*out){1});
    };
    if (sizeof(T) == sizeof(double) || job.in_float64)
        update((double *)job.out.item.data + offset);
    else
        update((float *)job.out.item.data + offset);
}

/* HEIGHT is 1 for a sum of vectors, and SIDE for a sum of outer products. */
template <typename T, int HEIGHT>
__global__ void __launch_bounds__(THREADS)
    sum_rows(const __grid_constant__ mvn_sum job, const __grid_constant__ sum_plan plan) {
    const int64_t thread = thread_in_grid();
    if (thread >= plan.threads)
        return;
    const mvn_batch &batch = job.batch;
    const int64_t result = thread / plan.tiles, slot = result / plan.outers;
    const int64_t outer = result - slot * plan.outers;
    const int tile = (int)(thread - result * plan.tiles), d = job.d;
    const int i = tile / plan.across * SIDE, j = tile % plan.across * SIDE;
    const bool is_zero = job.lower && j > i, has_diagonal = job.factor.item.data && i == j;
    if (is_zero && job.adds)
        return;

    const mvn_view &along = HEIGHT == 1 ? job.left : job.right;
    const T *left = item_at<T>(batch, job.left, outer, slot) + i * job.left.item.column_stride;
    const T *right = item_at<T>(batch, along, outer, slot) + j * along.item.column_stride;
    const T *weight = item_at<T>(batch, job.weight, outer, slot);
    const int count = is_zero ? 0 : (int)ik_ceil_div(batch.rows - slot, job.slots);
    T sums[HEIGHT][SIDE] = {}, weights = 0;
    constexpr int AT_ONCE = 4;
#pragma unroll 1
    for (int done = 0; done < count; done += AT_ONCE) {
        T column[AT_ONCE][HEIGHT], line[AT_ONCE][SIDE], own_weight[AT_ONCE];
#pragma unroll
        for (int r = 0; r < AT_ONCE; r++) {
            bool is_row = done + r < count;
            load_entries(line[r], right, along.item.column_stride, is_row ? d - j : 0,
                         HEIGHT == 1 ? plan.left : plan.right);
            if (HEIGHT > 1)
                load_entries(column[r], left, job.left.item.column_stride, is_row ? d - i : 0,
                             plan.left);
            own_weight[r] = HEIGHT > 1 && is_row && has_diagonal ? *weight : 0;
            left += job.slots * job.left.row;
            right += job.slots * along.row;
            weight += job.slots * job.weight.row;
        }
#pragma unroll
        for (int r = 0; r < AT_ONCE; r++) {
            weights += own_weight[r];
#pragma unroll
            for (int at = 0; at < HEIGHT * SIDE; at++)
                sums[at / SIDE][at % SIDE] = fma(HEIGHT == 1 ? 1 : column[r][at / SIDE],
                                                 line[r][at % SIDE], sums[at / SIDE][at % SIDE]);
        }
    }

    const int64_t out = mvn_offset(&batch, &job.out, outer, slot);
    const T *factor = item_at<T>(batch, job.factor, outer, 0);
#pragma unroll
    for (int k = 0; k < HEIGHT; k++) {
        if (i + k >= d)
            break;
#pragma unroll
        for (int c = 0; c < SIDE; c++)
            sums[k][c] = job.lower && j + c > i + k ? 0 : sums[k][c] * (T)job.scale;
        if (HEIGHT > 1 && has_diagonal)
            sums[k][k] -=
                weights /
                factor[(i + k) * (job.factor.item.row_stride + job.factor.item.column_stride)];
        emit(job, plan.out, out + (i + k) * job.out.item.row_stride, j, sums[k]);
    }
}

template <typename T> ik_status launch_sum(const ik_queue *queue, const mvn_sum &job) {
    sum_plan plan = {};
    plan.outers = mvn_outers(&job.batch);
    plan.across = (int)ik_ceil_div(job.d, SIDE);
    plan.tiles = job.right.item.data ? plan.across * plan.across : plan.across;
    plan.threads = job.slots * plan.outers * plan.tiles;
    plan.left = access_of<T>(job.left, job.d);
    plan.right = access_of<T>(job.right, job.d);
    plan.out = job.in_float64 ? access_of<double>(job.out, job.d, job.out.item.row_stride)
                              : access_of<T>(job.out, job.d, job.out.item.row_stride);
    return launch_over(queue, "summing over rows",
                       job.right.item.data ? sum_rows<T, SIDE> : sum_rows<T, 1>, plan.threads,
                       THREADS, THREADS, 0, job, plan);
}

/* threadIdx.x picks the entry, and threadIdx.y a share of its terms. */
__global__ void fold(const __grid_constant__ mvn_fold job, int64_t entries) {
    __shared__ double totals[FOLD_THREADS];
    const int64_t entry = thread_in_grid();
    const int size = job.height * job.width, place = (int)(entry % size);
    const int i = place / job.width, j = place % job.width;
    double *own = totals + threadIdx.y * blockDim.x + threadIdx.x, total = 0;
    if (entry < entries && !(job.lower && j > i)) {
        const double *in = item_at<double>(job.batch, job.in, entry / size, 0) + place;
#pragma unroll 8
        for (int64_t row = threadIdx.y; row < job.batch.rows; row += blockDim.y)
            total += in[row * job.in.row];
    }
    *own = total;
    for (int half = blockDim.y / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.y < half)
            *own += own[half * blockDim.x];
    }
    if (entry < entries && threadIdx.y == 0)
        mvn_write(job.dtype, job.out.item.data,
                  mvn_offset(&job.batch, &job.out, entry / size, 0) +
                      ik_view_offset(job.out.item, i, j),
                  *own);
}

} // namespace

ik_status mvn_cuda_sum(const ik_queue *queue, const mvn_sum *job) {
    return job->dtype == IK_FLOAT32 ? launch_sum<float>(queue, *job)
                                    : launch_sum<double>(queue, *job);
}

ik_status mvn_cuda_fold(const ik_queue *queue, const mvn_fold *job) {
    int threads = group_size(job->batch.rows / 16, FOLD_THREADS);
    int64_t entries = mvn_outers(&job->batch) * job->height * job->width;
    return launch_over(queue, "folding partial sums", fold, entries, FOLD_THREADS / threads,
                       dim3(FOLD_THREADS / threads, threads), 0, *job, entries);
}
