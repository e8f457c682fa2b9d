#include "hmm/gaussian/pass.h"

#include "runtime/threads.h"

#include <math.h>
#include <string.h>

IK_DECLARE_PER_ISA(const hmm_emission_kernels, hmm_emission_kernels);

const hmm_emission_kernels *hmm_cpu_emission_kernels(ik_isa isa) {
    static const hmm_emission_kernels *const all[] = IK_PER_ISA(hmm_emission_kernels);
    return all[isa];
}

/* The entries of the start and of the transitions, as logs or as counts. */
static int64_t chain_size(hmm_shape shape) {
    return (int64_t)shape.states * (shape.states + 1);
}

static int64_t inputs_size(hmm_shape shape) {
    return chain_size(shape) + shape.states * hmm_parameter_count(shape);
}

static int64_t statistics_size(hmm_shape shape) {
    return chain_size(shape) + shape.states * hmm_moment_count(shape);
}

/* Runs a goal's recursion, or with `bytes` measures it. The posteriors replace the emissions. */
static ik_status recurse(const hmm_shard *shard, hmm_goal goal, size_t *bytes) {
    const ik_device device = shard->queue.device;
    const int64_t states = shard->job.shape.states, steps = shard->job.steps;
    const ik_tensor table = ik_matrix(shard->job.table, device, IK_FLOAT64, steps, states);
    const ik_tensor start = ik_vector(shard->inputs, device, IK_FLOAT64, states);
    const ik_tensor matrix = ik_matrix(shard->inputs + states, device, IK_FLOAT64, states, states);
    const ik_tensor lengths = ik_vector(shard->lengths, device, IK_INT64, shard->sequences);
    const ik_hmm_inputs inputs = {sizeof inputs, &table, &start, &matrix, &lengths};
    const ik_tensor out = ik_vector(shard->results + statistics_size(shard->job.shape), device,
                                    IK_FLOAT64, shard->sequences);
    if (goal == HMM_LIKELIHOOD)
        return bytes ? ik_hmm_log_prob_workspace(&inputs, &out, bytes)
                     : ik_hmm_log_prob(&shard->exec, &inputs, &out);
    if (goal == HMM_PATH) {
        const ik_tensor path = ik_vector(shard->path, device, IK_INT64, steps);
        return bytes ? ik_hmm_viterbi_workspace(&inputs, &out, &path, bytes)
                     : ik_hmm_viterbi(&shard->exec, &inputs, &out, &path);
    }
    const ik_tensor counts[] = {
        ik_vector(shard->results, device, IK_FLOAT64, states),
        ik_matrix(shard->results + states, device, IK_FLOAT64, states, states)};
    const ik_tensor *starts = goal == HMM_STATISTICS ? counts : NULL;
    const ik_tensor *transitions = goal == HMM_STATISTICS ? counts + 1 : NULL;
    return bytes
               ? ik_hmm_forward_backward_workspace(&inputs, &out, &table, starts, transitions,
                                                   bytes)
               : ik_hmm_forward_backward(&shard->exec, &inputs, &out, &table, starts, transitions);
}

static ik_status upload(ik_pool *pool, const ik_queue *queue, const void *from, int64_t words,
                        void *to) {
    IK_TRY(ik_pool_allocate(pool, queue->device, words, sizeof(double), to));
    return ik_queue_copy(queue, *(void **)to, from, (size_t)words * sizeof(double), IK_TO_DEVICE);
}

/* A GPU gets the rows that its windows span, and windows that count from the first of them. */
static ik_status move_to_gpu(ik_pool *pool, hmm_shard *shard) {
    hmm_emission_job *job = &shard->job;
    int64_t first = -1, end = 0, *windows;
    IK_TRY(IK_NEW(pool, windows, job->steps));
    for (int64_t step = 0; step < job->steps; step++) {
        const int64_t window = job->windows[step];
        first = first < 0 ? window : first;
        end = window < 0 ? end : window - first + job->shape.window;
        windows[step] = window < 0 ? -1 : window - first;
    }
    IK_TRY(upload(pool, &shard->queue, job->x + ik_max(first, 0), end, &job->x));
    IK_TRY(upload(pool, &shard->queue, windows, job->steps, &job->windows));
    return upload(pool, &shard->queue, shard->lengths, shard->sequences, &shard->lengths);
}

static ik_status open_shard(ik_pool *pool, const hmm_pass *pass, hmm_goal goal, hmm_shard *shard) {
    hmm_emission_job *job = &shard->job;
    const hmm_shape shape = pass->shape;
    const ik_device device = shard->queue.device;
    const bool on_gpu = ik_is_gpu(device);
    shard->kernels =
        on_gpu ? hmm_gpu_emission_kernels() : hmm_cpu_emission_kernels(shard->queue.isa);
    job->threads = shard->queue.threads;
    shard->kernels->plan(job);
    if (on_gpu)
        IK_TRY(move_to_gpu(pool, shard));
    if (goal == HMM_POSTERIORS && !on_gpu)
        job->table = (double *)pass->out + shard->first_step * shape.states;
    else
        IK_TRY(IK_NEW_ON(pool, device, job->table, job->steps * shape.states));
    if (goal == HMM_PATH && !on_gpu)
        shard->path = (int64_t *)pass->out + shard->first_step;
    else if (goal == HMM_PATH)
        IK_TRY(IK_NEW_ON(pool, device, shard->path, job->steps));
    if (goal == HMM_STATISTICS)
        IK_TRY(IK_NEW_ON(pool, device, job->partials,
                         job->slots * shape.states * hmm_moment_count(shape)));
    IK_TRY(IK_NEW_ON(pool, device, job->work, job->threads * (int64_t)job->work_bytes));
    IK_TRY(IK_NEW_ON(pool, device, shard->inputs, inputs_size(shape)));
    IK_TRY(IK_NEW_ON(pool, device, shard->results, statistics_size(shape) + shard->sequences));
    job->parameters = shard->inputs + chain_size(shape);
    job->moments = shard->results + chain_size(shape);
    shard->exec.size = sizeof shard->exec;
    IK_TRY(recurse(shard, goal, &shard->exec.workspace_bytes));
    return ik_pool_allocate(pool, device, (int64_t)shard->exec.workspace_bytes, 1,
                            &shard->exec.workspace);
}

ik_status hmm_pass_open(ik_pool *pool, const ik_hmm_gaussian *model, const hmm_series *series,
                        const ik_device *devices, int64_t device_count, hmm_goal goal, void *out,
                        hmm_pass *pass) {
    const hmm_shape shape = hmm_shape_of(model);
    const int64_t count = ik_max(device_count, 1);
    *pass = (hmm_pass){shape, .out = out};
    IK_TRY(IK_NEW(pool, pass->shards, count));
    IK_TRY(IK_NEW(pool, pass->inputs, inputs_size(shape)));
    IK_TRY(IK_NEW(pool, pass->interleaved, device_count ? inputs_size(shape) : 0));
    IK_TRY(IK_NEW(pool, pass->results, statistics_size(shape) + series->sequences));
    IK_TRY(IK_NEW(pool, pass->spare, shape.is_diagonal ? 0 : shape.features * shape.features));
    IK_TRY(IK_NEW(pool, pass->starts, statistics_size(shape)));
    pass->likelihoods = pass->results + statistics_size(shape);
    pass->transitions = pass->starts + shape.states;
    pass->moments = pass->starts + chain_size(shape);
    for (int64_t index = 0, n = 0, step = 0; index < count; index++) {
        hmm_shard *shard = &pass->shards[pass->shard_count];
        *shard = (hmm_shard){.job = {shape, .x = series->x, .windows = series->windows + step},
                             .first_step = step,
                             .lengths = series->lengths + n};
        IK_TRY(ik_queue_open(device_count ? devices[index] : IK_HOST, NULL, &shard->queue));
        shard->queue.cancel = series->given.cancel;
        /* A sequence goes to the device whose share has its middle. */
        const int64_t end = ik_ceil_div(series->steps * (index + 1), count);
        for (; n < series->sequences && step + series->lengths[n] / 2 <= end; shard->sequences++)
            step += series->lengths[n++];
        shard->job.steps = step - shard->first_step;
        if (shard->job.steps == 0)
            continue;
        IK_TRY(open_shard(pool, pass, goal, shard));
        pass->shard_count++;
    }
    return IK_OK;
}

static ik_status send_model(hmm_pass *pass, const ik_hmm_gaussian *model, const double *centres) {
    const int64_t states = model->states, count = hmm_parameter_count(pass->shape);
    const int64_t chain = chain_size(pass->shape);
    for (int64_t at = 0; at < chain; at++)
        pass->inputs[at] = log(at < states ? model->start[at] : model->transition[at - states]);
    for (int64_t state = 0; state < states; state++)
        IK_TRY(hmm_state_parameters(model, centres, state, pass->spare,
                                    pass->inputs + chain + state * count));
    const double *interleaved = NULL;
    for (hmm_shard *shard = pass->shards; shard < pass->shards + pass->shard_count; shard++) {
        if (shard->kernels->interleaves && !interleaved) {
            interleaved = memcpy(pass->interleaved, pass->inputs, (size_t)chain * sizeof(double));
            for (int64_t at = 0; at < states * count; at++)
                pass->interleaved[chain + at % count * states + at / count] =
                    pass->inputs[chain + at];
        }
        IK_TRY(ik_queue_copy(&shard->queue, shard->inputs,
                             shard->kernels->interleaves ? interleaved : pass->inputs,
                             (size_t)inputs_size(pass->shape) * sizeof(double), IK_TO_DEVICE));
    }
    return IK_OK;
}

static ik_status queue_work(const hmm_shard *shard, hmm_goal goal) {
    IK_TRY(shard->kernels->densities(&shard->queue, &shard->job));
    IK_TRY(recurse(shard, goal, NULL));
    return goal == HMM_STATISTICS ? shard->kernels->moments(&shard->queue, &shard->job) : IK_OK;
}

static ik_status collect(hmm_pass *pass, const hmm_shard *shard, hmm_goal goal) {
    const int64_t size = statistics_size(pass->shape), first = goal == HMM_STATISTICS ? 0 : size;
    IK_TRY(ik_queue_copy(&shard->queue, pass->results + first, shard->results + first,
                         (size_t)(size - first + shard->sequences) * sizeof(double), IK_TO_HOST));
    for (int64_t at = first; at < size; at++)
        pass->starts[at] += pass->results[at];
    for (int64_t n = 0; n < shard->sequences; n++)
        pass->log_likelihood += pass->likelihoods[n];
    if (!shard->queue.gpu || (goal != HMM_PATH && goal != HMM_POSTERIORS))
        return IK_OK;
    const int64_t step_bytes =
        (int64_t)sizeof(double) * (goal == HMM_PATH ? 1 : pass->shape.states);
    return ik_queue_copy(&shard->queue, (char *)pass->out + shard->first_step * step_bytes,
                         goal == HMM_PATH ? (void *)shard->path : shard->job.table,
                         (size_t)(shard->job.steps * step_bytes), IK_TO_HOST);
}

ik_status hmm_pass_run(hmm_pass *pass, const ik_hmm_gaussian *model, const double *centres,
                       hmm_goal goal) {
    const hmm_shard *end = pass->shards + pass->shard_count;
    IK_TRY(send_model(pass, model, centres));
    /* The GPUs' work is queued first, so that it runs during the CPU's. */
    for (int on_gpu = 1; on_gpu >= 0; on_gpu--) {
        for (const hmm_shard *shard = pass->shards; shard < end; shard++) {
            if (ik_is_gpu(shard->queue.device) != on_gpu)
                continue;
            ik_device_guard guard;
            IK_TRY(ik_check_cancel(shard->queue.cancel));
            IK_TRY(ik_queue_enter(&shard->queue, &guard));
            IK_TRY(ik_queue_leave(&shard->queue, &guard, queue_work(shard, goal)));
        }
    }
    pass->log_likelihood = 0;
    if (goal == HMM_STATISTICS)
        memset(pass->starts, 0, (size_t)statistics_size(pass->shape) * sizeof(double));
    for (const hmm_shard *shard = pass->shards; shard < end; shard++)
        IK_TRY(collect(pass, shard, goal));
    if (isnan(pass->log_likelihood))
        return IK_FAIL(IK_ERR_NUMERIC,
                       "the densities overflow: X is too far from the model's means");
    return IK_OK;
}

ik_status hmm_pass_weigh(hmm_pass *pass, const hmm_estimate *estimate) {
    const hmm_shard *shard = pass->shards;
    IK_TRY(send_model(pass, &estimate->model, estimate->centres));
    IK_TRY(shard->kernels->moments(&shard->queue, &shard->job));
    memcpy(pass->moments, shard->job.moments,
           (size_t)(pass->shape.states * hmm_moment_count(pass->shape)) * sizeof(double));
    return IK_OK;
}
