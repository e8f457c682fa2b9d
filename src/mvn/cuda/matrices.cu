/* Small Cholesky factors, and steps that work entry by entry. */
#include "mvn/cuda/common.cuh"

namespace {

constexpr int THREADS = 128;

/* A team of lanes takes one matrix in shared memory, and each lane one of its rows.
 * Floor: reading and writing the matrix once. Each L_ij takes one FMA per k < j, ascending. */
template <typename T>
__global__ void cholesky(const __grid_constant__ mvn_cholesky job, int64_t items, int team,
                         int64_t *bad_index) {
    extern __shared__ piece<char> shared[];
    const int d = job.d, pitch = d | 1, lane = threadIdx.x % team;
    T *matrix = (T *)shared + threadIdx.x / team * d * pitch;
    const int64_t item = (int64_t)blockIdx.x * (THREADS / team) + threadIdx.x / team;
    const int64_t outer = item / job.batch.rows, row = item - outer * job.batch.rows;
    /* Idle lanes stay for the shuffles. */
    const bool works = item < items && lane < d;
    const int64_t in = mvn_offset(&job.batch, &job.in, outer, row);
#pragma unroll 8
    for (int i = 0; works && i < d; i++)
        matrix[i * pitch + lane] = ((const T *)job.in.data)[in + i * job.in.i + lane * job.in.j];
    __syncwarp();

    T *own = matrix + lane * pitch, diagonal = 0;
    for (int j = 0; j < d; j++) {
        T entry = 0;
        if (works && lane >= j) {
            entry = own[j];
            if (!job.lower_only && entry != matrix[j * pitch + lane])
                entry = (T)mvn_symmetric_entry(job.dtype, &job.in, in, lane, j);
            for (int k = 0; k < j; k++)
                entry = fma(-own[k], matrix[j * pitch + k], entry);
        }
        T pivot = __shfl_sync(WHOLE_WARP, entry, j, team);
        diagonal = checked_diagonal(sqrt(item < items ? pivot : 1));
        if (works && lane >= j)
            own[j] = lane == j ? diagonal : entry * (1 / diagonal);
        __syncwarp();
    }

    /* A NaN in any row has reached the last pivot. */
    const bool failed = isnan(diagonal);
    if (!works)
        return;
    T *out = item_at<T>(job.batch, job.out, outer, row) + lane * job.out.j;
    for (int i = 0; i < d; i++)
        out[i * job.out.i] = lane > i ? 0 : failed ? diagonal : matrix[i * pitch + lane];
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
    bool is_narrow = job->dtype == IK_FLOAT32;
    int team = team_size(job->d, WARP);
    size_t matrix_bytes = job->d * (job->d | 1) * (is_narrow ? sizeof(float) : sizeof(double));
    int64_t items = mvn_outers(&job->batch) * job->batch.rows;
    return launch_over(queue, "factoring matrices", is_narrow ? cholesky<float> : cholesky<double>,
                       items, THREADS / team, THREADS, THREADS / team * matrix_bytes, *job, items,
                       team, queue->bad_index);
}

ik_status mvn_cuda_map(const ik_queue *queue, const mvn_map *job) {
    int per_item = (int)ik_ceil_div(job->height, MAP_ROWS) * job->width;
    int64_t threads = mvn_outers(&job->batch) * per_item;
    return launch_over(queue, "going through matrix entries", map, threads, THREADS, THREADS, 0,
                       *job, threads, per_item, queue->bad_index);
}
