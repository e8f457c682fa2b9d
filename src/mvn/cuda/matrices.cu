/* Small Cholesky factors, and steps that work entry by entry. */
#include "mvn/cuda/common.cuh"

namespace {

constexpr int THREADS = 128;
constexpr int LARGEST_FOR_ONE_WARP = 80; /* past it, too few matrices fit a multiprocessor */

/* A group of lanes takes one matrix in shared memory, and each lane up to three entries of a
 * column. Floor: reading and writing the matrix once. Each L_ij takes one FMA per k < j, ascending.
 */
template <typename T>
__global__ void cholesky(const __grid_constant__ mvn_cholesky job, int64_t items, int lanes,
                         int64_t *bad_index) {
    extern __shared__ packet<char> shared[];
    const int d = job.d, pitch = d | 1, lane = threadIdx.x % lanes;
    T *matrix = (T *)shared + threadIdx.x / lanes * d * pitch;
    const int64_t item = (int64_t)blockIdx.x * (blockDim.x / lanes) + threadIdx.x / lanes;
    const int64_t outer = item / job.batch.rows, row = item - outer * job.batch.rows;
    const int side = item < items ? d : 0; /* idle lanes stay for the shuffles */
    const int64_t in = mvn_offset(&job.batch, &job.in, outer, row);
#pragma unroll 1
    for (int j = lane; j < side; j += lanes)
#pragma unroll 8
        for (int i = 0; i < d; i++)
            matrix[i * pitch + j] =
                ((const T *)job.in.item.data)[in + ik_view_offset(job.in.item, i, j)];
    __syncwarp();

    auto unscaled = [&](int i, int j) {
        const T *own = matrix + i * pitch;
        T entry = own[j];
        if (!job.lower_only && entry != matrix[j * pitch + i])
            entry = (T)mvn_symmetric_entry(job.dtype, &job.in, in, i, j);
        for (int k = 0; k < j; k++)
            entry = fma(-own[k], matrix[j * pitch + k], entry);
        return entry;
    };
    T diagonal = 0;
    for (int j = 0; j < d; j++) {
        const int i = j + lane;
        const T entry = i < side ? unscaled(i, j) : 1;
        diagonal = checked_diagonal(sqrt(__shfl_sync(ALL_LANES, entry, 0, lanes)));
        const T reciprocal = 1 / diagonal;
        if (i < side)
            matrix[i * pitch + j] = lane == 0 ? diagonal : entry * reciprocal;
#pragma unroll 1
        for (int later = i + lanes; later < side; later += lanes)
            matrix[later * pitch + j] = unscaled(later, j) * reciprocal;
        __syncwarp();
    }

    /* A NaN in any row has reached the last pivot. */
    const bool failed = isnan(diagonal);
    T *out = item_at<T>(job.batch, job.out, outer, row);
#pragma unroll 1
    for (int j = lane; j < side; j += lanes)
        for (int i = 0; i < d; i++)
            out[ik_view_offset(job.out.item, i, j)] = j > i    ? 0
                                                      : failed ? diagonal
                                                               : matrix[i * pitch + j];
    if (failed && lane == 0)
        ik_cuda_report_bad_index(bad_index, mvn_offset(&job.batch, &job.index, outer, row));
}

constexpr int MAP_ROWS = 8; /* a thread takes one column of this many rows */

__global__ void map(const __grid_constant__ mvn_map job, int64_t threads, int per_item,
                    int64_t *bad_index) {
    const int64_t thread = thread_in_grid();
    if (thread >= threads)
        return;
    const int64_t outer = thread / per_item;
    const int place = (int)(thread - outer * per_item);
    const int first = place / job.width * MAP_ROWS, j = place % job.width;
    const int64_t in = mvn_offset(&job.batch, &job.in, outer, 0);
    const int64_t out = mvn_offset(&job.batch, &job.out, outer, 0);
    bool good = true;
    for (int i = first; i < min(first + MAP_ROWS, job.height); i++)
        good &= mvn_map_entry(&job, in, out, i, j);
    if (!good)
        ik_cuda_report_bad_index(bad_index, outer);
}

} // namespace

ik_status mvn_cuda_cholesky(const ik_queue *queue, const mvn_cholesky *job) {
    if (job->d > LARGEST_FOR_ONE_WARP)
        return mvn_cholesky_in_panels(queue, job);
    bool is_narrow = job->dtype == IK_FLOAT32;
    int lanes = group_size(job->d, WARP), per_block = job->d > WARP ? 1 : THREADS / lanes;
    size_t matrix_bytes = job->d * (job->d | 1) * (is_narrow ? sizeof(float) : sizeof(double));
    int64_t items = mvn_outers(&job->batch) * job->batch.rows;
    return launch_over(queue, "factoring matrices", is_narrow ? cholesky<float> : cholesky<double>,
                       items, per_block, per_block * lanes, per_block * matrix_bytes, *job, items,
                       lanes, queue->bad_index);
}

ik_status mvn_cuda_map(const ik_queue *queue, const mvn_map *job) {
    int per_item = (int)ik_ceil_div(job->height, MAP_ROWS) * job->width;
    int64_t threads = mvn_outers(&job->batch) * per_item;
    return launch_over(queue, "going through matrix entries", map, threads, THREADS, THREADS, 0,
                       *job, threads, per_item, queue->bad_index);
}
