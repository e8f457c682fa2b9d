/* The CUDA back end's table, its choice of scan, and the small passes around the scan. */
#include "attention/linear/cuda/gates.cuh"
#include "attention/linear/cuda/recurrent_scan.cuh"
#include "attention/linear/cuda/short_scan.cuh"

namespace {

constexpr int THREADS = 256;

/* The 16-bit scans are bound by memory, and summarising segments adds half to their traffic, so
 * their segments are long. Wider dtypes take longer over each token, and gain more from cutting. */
void plan(attention_problem *problem, bool) {
    const int dtype = problem->dtype;
    problem->segment = dtype == IK_FLOAT64 ? 1024 : dtype == IK_FLOAT32 ? 2048 : 4096;
}

/* Fills the table for one chunk. Each group of STEP lanes first sums do.o for a token at a time,
 * and then takes the prefix sums of one step's log decays. */
template <class Real>
__global__ void __launch_bounds__(THREADS)
    fill_table_kernel(const __grid_constant__ attention_table_job job, int64_t *bad_index) {
    __shared__ attention_range range;
    __shared__ Real extras[CHUNK];
    const attention_problem &problem = job.problem;
    const int lane = threadIdx.x % STEP;
    if (threadIdx.x == 0)
        range = attention_locate(&problem, CHUNK, blockIdx.x);
    __syncthreads();
#pragma unroll 1
    for (int index = threadIdx.x / STEP; job.denominator.view.data && index < CHUNK;
         index += THREADS / STEP) {
        int64_t token = range.from + index, out = attention_row(&job.out, &range, token);
        int64_t grad = attention_row(&job.grad_out, &range, token);
        Real sum = 0;
#pragma unroll 2
        for (int column = lane; token < range.to && column < problem.values; column += STEP)
            sum = fma(load_real<Real>(job.out.view.data, problem.dtype,
                                      out + column * job.out.view.column_stride),
                      load_real<Real>(job.grad_out.view.data, problem.dtype,
                                      grad + column * job.grad_out.view.column_stride),
                      sum);
        sum = sum_of_lanes(sum, STEP);
        if (lane == 0)
            extras[index] = -sum;
    }
    __syncthreads();
    if (threadIdx.x >= CHUNK)
        return;

    const int64_t token = range.from + threadIdx.x;
    double own = 0, log_prefix = 0, prefix = 1, suffix = 1, decay = 1;
    if (problem.gated) {
        if (token < range.to)
            own = attention_log2_decay(attention_scalar(&job.log_decay, &range, token));
        if (isnan(own))
            ik_cuda_report_bad_index(bad_index, attention_bad_token(&problem, &range, token));
        log_prefix = own;
        for (int span = 1; span < STEP; span *= 2) {
            double before = __shfl_up_sync(ALL_LANES, log_prefix, span, STEP);
            log_prefix += lane >= span ? before : 0;
        }
        prefix = exp2(log_prefix);
        suffix = exp2(__shfl_sync(ALL_LANES, log_prefix, STEP - 1, STEP) - log_prefix);
        decay = exp2(own);
    }
    if (token >= range.to)
        return;
    struct alignas(16) Entry {
        Real fields[TOKEN_FIELDS];
    } entry = {};
    Real *fields = entry.fields;
    fields[TOKEN_LOG_PREFIX] = (Real)log_prefix;
    fields[TOKEN_LOG_PREFIX_LOW] = (Real)(log_prefix - fields[TOKEN_LOG_PREFIX]);
    fields[TOKEN_PREFIX] = (Real)prefix;
    fields[TOKEN_SUFFIX] = (Real)suffix;
    fields[TOKEN_DECAY] = (Real)decay;
    fields[TOKEN_DECAY_LOW] = (Real)(decay - fields[TOKEN_DECAY]);
    fields[TOKEN_WEIGHT] = (Real)job.scale;
    if (job.denominator.view.data) {
        fields[TOKEN_WEIGHT] /=
            ((const Real *)
                 job.denominator.view.data)[attention_row(&job.denominator, &range, token)];
        fields[TOKEN_EXTRA] = extras[threadIdx.x];
    }
    *(Entry *)((Real *)problem.table + attention_table_row(&problem, &range, token)) = entry;
}

ik_status fill_table(const ik_queue *queue, const attention_table_job *job) {
    return ik_cuda_launch(queue, "preparing attention",
                          is_double(job->problem) ? fill_table_kernel<double>
                                                  : fill_table_kernel<float>,
                          (unsigned)attention_range_count(&job->problem, CHUNK),
                          job->denominator.view.data ? THREADS : CHUNK, 0, *job, queue->bad_index);
}

/* Neighbouring scans of one shape share a launch. */
ik_status scan(const ik_queue *queue, const attention_pass *job) {
    attention_pass alike = *job;
    IK_TRY(scan_short_sequences(queue, &alike));
    const bool all_are_short = alike.short_tokens && job->problem.tokens <= alike.short_tokens;
    for (int first = 0; first < job->count && !all_are_short;) {
        for (alike.count = 0; first < job->count; first++) {
            if (alike.count && job->scans[first].rows != alike.scans[0].rows)
                break;
            alike.scans[alike.count++] = job->scans[first];
        }
        bool taken;
        IK_TRY(attention_scan_on_hopper(queue, &alike, &taken));
        if (!taken)
            IK_TRY(attention_scan_on_tensor_cores(queue, &alike, &taken));
        if (!taken)
            IK_TRY(is_double(job->problem) ? launch_recurrent_scan<double>(queue, &alike)
                                           : launch_recurrent_scan<float>(queue, &alike));
    }
    return IK_OK;
}

/* A thread carries one element of a head's state through its sequence's boundaries. */
template <class Real>
__global__ void __launch_bounds__(THREADS)
    fold_boundaries(const __grid_constant__ attention_pass job) {
    constexpr int BATCH = 8; /* loads in flight */
    const attention_problem &problem = job.problem;
    const attention_scan &scan = job.scans[blockIdx.z];
    const unsigned heads = (unsigned)problem.heads, size = problem.keys * problem.values;
    const int64_t unit = problem.segment, head = blockIdx.x % heads;
    const attention_range range = attention_sequence(&problem, blockIdx.x / heads, head, unit);
    const unsigned element = blockIdx.y * THREADS + threadIdx.x;
    if (!attention_is_segmented(&problem, range.length) ||
        element >= size + (problem.normalize ? problem.keys : 0))
        return;
    const int64_t boundaries = (range.length - 1) / unit,
                  direction = attention_is_reverse(&scan) ? -1 : 1;
    const int64_t boundary =
        attention_boundary(&problem, &range, unit, unit) + (direction > 0 ? 0 : boundaries - 1);
    const attention_state first =
        attention_state_at(&problem, &scan.boundaries, boundary, head, false);
    Real *own = element < size ? (Real *)first.matrix + element
                               : (Real *)first.normalizer + (element - size);
    const int64_t stride = direction * heads * (element < size ? size : problem.keys);
    const double *decays = scan.segment_decays + boundary * heads + head;
    double carried = *own;
#pragma unroll 1
    for (int64_t done = 1; done < boundaries; done += BATCH) {
        double summaries[BATCH], factors[BATCH];
#pragma unroll
        for (int index = 0; index < BATCH; index++) {
            int64_t at = ik_min(done + index, boundaries - 1);
            summaries[index] = own[at * stride];
            factors[index] = decays[at * direction * heads];
        }
#pragma unroll
        for (int index = 0; index < BATCH; index++) {
            carried = fma(factors[index], carried, summaries[index]);
            if (problem.dtype == IK_BFLOAT16) /* for the bits of segments that go in order */
                carried = (Real)carried;
            if (done + index < boundaries)
                own[(done + index) * stride] = (Real)carried;
        }
    }
}

ik_status fold(const ik_queue *queue, const attention_pass *job) {
    const attention_problem &problem = job->problem;
    int64_t elements = problem.keys * (problem.values + problem.normalize);
    dim3 grid((unsigned)(problem.sequences * problem.heads),
              (unsigned)ik_ceil_div(elements, THREADS), job->count);
    return ik_cuda_launch(queue, "joining attention's segments",
                          is_double(problem) ? fold_boundaries<double> : fold_boundaries<float>,
                          grid, THREADS, 0, *job);
}

ik_status gate_gradient(const ik_queue *queue, const attention_gate_job *job) {
    return is_double(job->problem) ? launch_gates<double>(queue, job)
                                   : launch_gates<float>(queue, job);
}

} // namespace

const attention_kernels *attention_gpu_kernels(void) {
    static const attention_kernels kernels = {
        plan, fill_table, scan, fold, gate_gradient, attention_goes_in_order_on_hopper};
    return &kernels;
}
