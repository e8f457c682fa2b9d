/* The CUDA back end's table: the choice of kernels, the workspace, and the order of the passes. */
#include "attention/delta/cuda/hopper/layout.cuh"

namespace delta {
namespace {

/* Whether the code that this card will load has the tensor-core kernels. Asking the driver would
 * make a context, which a workspace query must not. */
bool has_tensor_cores(const ik_gpu_properties *gpu) {
    constexpr int built[] = {__CUDA_ARCH_LIST__};
    for (int architecture : built)
        if (architecture >= 800 && architecture <= 10 * gpu->compute_capability)
            return true;
    return false;
}

bool fits_tensor_cores(const ik_gpu_properties *gpu, const attention_problem &problem) {
    const bool is_half = problem.dtype == IK_BFLOAT16 || problem.dtype == IK_FLOAT16;
    return is_half && problem.keys <= MMA_KEYS && has_tensor_cores(gpu);
}

bool reads_inputs(const ik_gpu_properties *gpu, const attention_problem &problem) {
    return fits_tensor_cores(gpu, problem) && problem.dtype == IK_BFLOAT16 && problem.has_beta &&
           !problem.gated_per_key;
}

bool sums_groups(ik_device device, const attention_problem *problem) {
    return reads_inputs(ik_gpu.properties(device.index), *problem);
}

bool suits_hopper(const ik_gpu_properties *gpu, const attention_problem &problem) {
    return gpu->compute_capability == 90 && reads_inputs(gpu, problem);
}

Plan plan_for_hopper(const delta_job *job, ik_arena *arena) {
    const int64_t spans = attention_range_count(&job->problem, SPAN);
    Plan plan = {*job, true, true, MMA_KEYS};
    plan.value_pitch = (int)ik_round_up(job->problem.values, hopper::GROUP_COLUMNS);
    plan.records = (char *)IK_TAKE(arena, hopper::Record, spans);
    plan.kept_bytes = plan.value_pitch / hopper::WARP_COLUMNS * sizeof(hopper::KeptColumns);
    if (job->is_backward)
        plan.kept = (char *)ik_arena_take(arena, spans, plan.kept_bytes);
    return plan;
}

Plan plan_for(const ik_gpu_properties *gpu, const delta_job *job, ik_arena *arena) {
    const attention_problem &problem = job->problem;
    const int64_t real_size = is_double(problem) ? 8 : 4;
    Plan plan = {*job, fits_tensor_cores(gpu, problem), reads_inputs(gpu, problem)};
    plan.key_pitch = plan.on_tensor_cores ? MMA_KEYS : (int)ik_round_up(problem.keys, WARP);
    plan.value_pitch = (int)ik_round_up(problem.values, 16);
    const int64_t size = plan.on_tensor_cores ? 2 : real_size;
    const int planes = plan.on_tensor_cores && problem.has_beta ? 2 : 1;
    plan.operand_bytes = planes * plan.key_pitch * CHUNK * size;
    plan.record_bytes = is_double(problem) ? sizeof(Header<double>) : sizeof(Header<float>);
    if (!plan.reads_inputs)
        plan.record_bytes += 2 * plan.key_pitch * real_size +
                             (operand_index(QUERY, problem.has_beta) + 1) * plan.operand_bytes;
    const int64_t chunks = attention_range_count(&problem, CHUNK);
    plan.records = (char *)ik_arena_take(arena, chunks, plan.record_bytes);
    if (!job->is_backward)
        return plan;
    const int kinds = !problem.has_beta ? GRAD_UPDATE : planes > 1 ? KINDS_KEPT : RESIDUAL_LOW;
    plan.kept_bytes = kinds * plan.value_pitch * CHUNK * size;
    plan.kept = (char *)ik_arena_take(arena, chunks, plan.kept_bytes);
    plan.checkpoint_bytes = plan.key_pitch * plan.value_pitch * size;
    for (char *&states : plan.checkpoints)
        states = (char *)ik_arena_take(arena, attention_range_count(&problem, SPAN),
                                       plan.checkpoint_bytes);
    return plan;
}

/* Only the driver knows whether Hopper's kernels were built, so there is room for either plan. */
size_t scratch_bytes(ik_device device, const delta_job *job) {
    const ik_gpu_properties *gpu = ik_gpu.properties(device.index);
    ik_arena general = ik_arena_at(NULL), hopper = general;
    plan_for(gpu, job, &general);
    if (suits_hopper(gpu, job->problem))
        plan_for_hopper(job, &hopper);
    return general.peak > hopper.peak ? general.peak : hopper.peak;
}

ik_status run(const ik_queue *queue, const delta_job *job) {
    bool on_hopper = suits_hopper(queue->gpu, job->problem);
    if (on_hopper)
        IK_TRY(can_run_on_hopper(&on_hopper));
    ik_arena arena = ik_arena_at(job->problem.scratch);
    const Plan plan = on_hopper ? plan_for_hopper(job, &arena) : plan_for(queue->gpu, job, &arena);
    const auto scan = on_hopper              ? scan_on_hopper
                      : plan.on_tensor_cores ? scan_on_tensor_cores
                                             : scan_by_fma;
    IK_TRY(on_hopper           ? prepare_on_hopper(queue, plan)
           : plan.reads_inputs ? prepare_on_tensor_cores(queue, plan)
                               : prepare(queue, plan));
    if (!job->is_backward)
        return scan(queue, plan, OUTPUTS);
    if (!job->grad_q.view.data && !job->grad_k.view.data && !job->grad_beta.view.data &&
        !job->grad_log_decay.view.data)
        return scan(queue, plan, REVERSE);
    IK_TRY(scan(queue, plan, BOTH_WAYS));
    return on_hopper              ? keys_on_hopper(queue, plan)
           : plan.reads_inputs    ? keys_by_pairs(queue, plan)
           : plan.on_tensor_cores ? keys_on_tensor_cores(queue, plan)
                                  : keys_by_fma(queue, plan);
}

} // namespace
} // namespace delta

const delta_kernels *delta_gpu_kernels(void) {
    static const delta_kernels kernels = {delta::scratch_bytes, delta::run, delta::sums_groups};
    return &kernels;
}
