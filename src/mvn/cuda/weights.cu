/* A mixture's weights, and its components' responsibilities. A group of lanes takes a vector: each
 * lane sums a strided share of the terms, ascending, and a butterfly of shuffles adds the lanes. */
#include "mvn/cuda/softmax.cuh"

namespace {

constexpr int THREADS = 128;

__global__ void log_softmax(const __grid_constant__ mvn_logits job, bool backward) {
    auto entry = [&](int64_t k) {
        return mvn_read(job.dtype, job.vector.item.data, k * job.vector.item.column_stride);
    };
    double most, total = 0;
    if (!backward) {
        find_softmax(job.components, WARP, entry, most, total);
        for (int64_t k = threadIdx.x; k < job.components; k += WARP)
            mvn_write(job.dtype, job.log_weights, k, entry(k) - most - log(total));
        return;
    }
    for (int64_t k = threadIdx.x; k < job.components; k += WARP)
        total += entry(k);
    total = sum_of_lanes(total, WARP);
    for (int64_t k = threadIdx.x; k < job.components; k += WARP)
        mvn_write(job.dtype, job.vector.item.data, k * job.vector.item.column_stride,
                  entry(k) - exp(mvn_read(job.dtype, job.log_weights, k)) * total);
}

template <typename T>
__global__ void responsibilities(const __grid_constant__ mvn_responsibilities job, int64_t rows,
                                 int lanes) {
    const int64_t row = (int64_t)blockIdx.x * (THREADS / lanes) + threadIdx.x / lanes;
    const int64_t count = row < rows ? job.components : 0; /* idle lanes stay for the shuffles */
    T *table = (T *)job.table + row * count, most, total;
    auto term = [&](int64_t k) { return table[k] + ((const T *)job.log_weights)[k]; };
    find_softmax(count, lanes, term, most, total);
    if (count == 0)
        return;
    T scale = *item_at<T>(job.batch, job.upstream, row, 0) / total;
    for (int64_t k = threadIdx.x % lanes; k < count; k += lanes)
        table[k] = exp(term(k) - most) * scale;
}

} // namespace

ik_status mvn_cuda_log_softmax(const ik_queue *queue, const mvn_logits *job) {
    return ik_cuda_launch(queue, "normalising logits", log_softmax, 1, WARP, 0, *job, false);
}

ik_status mvn_cuda_log_softmax_backward(const ik_queue *queue, const mvn_logits *job) {
    return ik_cuda_launch(queue, "finishing the logits' gradient", log_softmax, 1, WARP, 0, *job,
                          true);
}

ik_status mvn_cuda_responsibilities(const ik_queue *queue, const mvn_responsibilities *job) {
    int lanes = group_size(ik_ceil_div(job->components, 4), WARP);
    int64_t rows = mvn_outers(&job->batch);
    return launch_over(queue, "finding responsibilities",
                       job->dtype == IK_FLOAT32 ? responsibilities<float>
                                                : responsibilities<double>,
                       rows, THREADS / lanes, THREADS, 0, *job, rows, lanes);
}
