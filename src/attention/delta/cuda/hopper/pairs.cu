/* The keys' pass of pairs.cuh, by warp groups.
 *
 * A block stays on its multiprocessor and takes spans of key heads in turn. Two groups each have
 * half the keys, and one of dP and dL. They take the values 32 at a time, ascending. In a third
 * group, one warp fetches those ahead, and another serves the gates.
 *
 * Floor per token and value head at size 128: read 2,304 bytes. */
#include "attention/delta/cuda/hopper/layout.cuh"
#include "attention/delta/cuda/pairs.cuh"
#include "primitives/cuda/bulk_copy.cuh"

namespace delta::hopper {
namespace {

constexpr int STAGES = 4;

using Stage = KeptColumns[GROUP_COLUMNS / WARP_COLUMNS];

struct Shared {
    char inputs[2][2][warpgroup::PANEL_BYTES]; /* for each half of the keys, q and k */
    SplitBlock pairs[2][BLOCKS][BLOCKS];
    Stage stages[STAGES];
    SpanTokens tokens;
    SpanSums sums;
    uint64_t full[STAGES], empty[STAGES];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using warpgroup::ALONG, warpgroup::DOWN, warpgroup::multiply;

/* Calls visit(range, task) for the block's spans, with the first value head of each. */
template <class Visit> IK_DEVICE void for_spans(const delta_job &job, int64_t tasks, Visit visit) {
#pragma unroll 1
    for (int64_t task = (int64_t)blockIdx.x * job.q.group; task < tasks;
         task += (int64_t)gridDim.x * job.q.group) {
        const attention_range range = attention_locate(&job.problem, SPAN, task);
        if (uniform(range.from < range.length))
            visit(range, task);
    }
}

/* The two groups and the gates' warp meet here three times for each value head. */
IK_DEVICE void sync_head() {
    sync_warps(1, 2 * GROUP + WARP);
}

IK_DEVICE void fetch_stages(Shared &shared, const Plan &plan, int64_t tasks) {
    const int count = plan.job.q.group * plan.value_pitch / GROUP_COLUMNS;
    unsigned step = 0;
    for_spans(plan.job, tasks, [&](const attention_range &, int64_t task) {
        const Stage *const from = (const Stage *)(plan.kept + task * plan.kept_bytes);
#pragma unroll 1
        for (int index = 0; index < count; index++, step++) {
            bulk::Barrier &full = shared.full[step % STAGES];
            if (step >= STAGES)
                bulk::await(shared.empty[step % STAGES], step / STAGES - 1);
            if (bulk::is_elected()) {
                bulk::expect_bytes(full, sizeof(Stage));
                bulk::fetch(shared.stages[step % STAGES], from[index], sizeof(Stage), full);
            }
            __syncwarp();
        }
    });
}

IK_DEVICE void serve_gates(Shared &shared, const Plan &plan, int64_t tasks) {
    for_spans(plan.job, tasks, [&](attention_range range, int64_t task) {
#pragma unroll 1
        for (int member = 0; member < plan.job.q.group; member++, range.head++) {
            const SpanTokens &tokens = ((const Record *)plan.records)[task + member].tokens;
            for (int byte = threadIdx.x % WARP * 16; byte < sizeof tokens; byte += WARP * 16)
                fragments::copy_async<16>((char *)&shared.tokens + byte,
                                          (const char *)&tokens + byte, true);
            fragments::commit_copies();
            fragments::wait_for_copies(0);
            sync_head(), sync_head(), sync_head();
            store_gates(shared.tokens, shared.sums, plan.job, range);
            __syncwarp();
        }
    });
}

struct SwizzledInputs {
    char *corner;

    __device__ __forceinline__ char *at(Input input, int row, int byte) const {
        return corner + input * warpgroup::PANEL_BYTES + warpgroup::swizzled(row, byte);
    }
};

/* A warp's four tiles are its share of a group's sums. */
IK_DEVICE warpgroup::Sums &whole(Sums (&tiles)[OWN_TILES]) {
    return *(warpgroup::Sums *)tiles;
}

IK_DEVICE void finish_products(HeadSums &head) {
    warpgroup::commit_batch();
    warpgroup::finish_products();
    warpgroup::fence_registers(whole(head.dq)), warpgroup::fence_registers(whole(head.dk));
    warpgroup::fence_registers(whole(head.dg));
}

struct Warp : PairsWarp<SwizzledInputs> {
    Shared &shared;

    __device__ Warp(Shared &shared_, int half_, int chunk_)
        : PairsWarp{shared_.tokens,
                    shared_.sums,
                    {shared_.inputs[half_][0] + chunk_ * CHUNK * ROW_BYTES},
                    half_,
                    chunk_},
          shared(shared_) {}

    template <Input PAIRS>
    __device__ __forceinline__ void add_stage(HeadSums &head, Sums (&pairs)[SPAN_CHUNKS],
                                              const Stage &stage) const {
        using Dense = warpgroup::Blocks<DOWN, sizeof(KeptColumns), BLOCK_BYTES>;
        using Plane = warpgroup::Blocks<DOWN, sizeof(KeptColumns), sizeof(SplitBlock)>;
        constexpr int PARTS = GROUP_COLUMNS / 16, KEYS = PAIRS * BLOCKS * BLOCK_BYTES;
        constexpr int R = offsetof(KeptColumns, residual), DU = offsetof(KeptColumns, grad_update);
        const char *const base = (const char *)stage;
        const Dense state = {base, KEYS}, grad_state = {base, KEYS + sizeof stage->states[0]};
        const Dense grad_out = {base, offsetof(KeptColumns, grad_out)};
        const Plane residual = {base, R}, grad_update = {base, DU};
        warpgroup::open_batch();
        multiply<PARTS>(whole(head.dq), true, grad_out, state);
        multiply<PARTS>(whole(head.dk), true, grad_update, state);
        multiply<PARTS>(whole(head.dg), true, residual, grad_state);
        if (PAIRS == OF_Q) {
            multiply<PARTS>(whole(pairs), true, grad_out, Plane{base, R + BLOCK_BYTES});
            multiply<PARTS>(whole(pairs), true, grad_out, residual);
        } else {
            multiply<PARTS>(whole(pairs), true, grad_update, Plane{base, R + BLOCK_BYTES});
            multiply<PARTS>(whole(pairs), true, Plane{base, DU + BLOCK_BYTES}, residual);
            multiply<PARTS>(whole(pairs), true, grad_update, residual);
        }
#pragma unroll
        for (int index = 0; index < 2; index++) {
            const KeptColumns &own = stage[2 * PAIRS + index];
            const int byte = threadIdx.x % GROUP * 16;
            head.add_through(own.states[0][0] + byte, own.states[1][0] + byte);
        }
        finish_products(head);
        warpgroup::fence_registers(whole(pairs));
    }

    template <Input PAIRS>
    __device__ __forceinline__ void add_values(HeadSums &head, Sums (&pairs)[SPAN_CHUNKS],
                                               unsigned &step, int columns) const {
#pragma unroll 1
        for (int first = 0; first < columns; first += GROUP_COLUMNS, step++) {
            bulk::await(shared.full[step % STAGES], step / STAGES);
            add_stage<PAIRS>(head, pairs, shared.stages[step % STAGES]);
            bulk::arrive(shared.empty[step % STAGES]);
        }
    }

    __device__ __forceinline__ void write_pairs(const Sums (&pairs)[SPAN_CHUNKS],
                                                float scale) const {
#pragma unroll
        for (int other = 0; other < SPAN_CHUNKS && other <= chunk; other++) {
            const Planes planes = weigh_pairs((Input)half, pairs[other], other, scale);
#pragma unroll
            for (int pair = 0; pair < 4; pair++) {
                SplitBlock &block = shared.pairs[half][2 * chunk + pair % 2][2 * other + pair / 2];
                write_block(block[0], planes.high.pairs[pair]);
                write_block(block[1], planes.low.pairs[pair]);
            }
        }
    }

    /* Summing ALONG the pairs is summing over the earlier tokens. */
    template <warpgroup::Summed SUMMED>
    __device__ __forceinline__ void multiply_pairs(Sums (&sums)[OWN_TILES], bool adds, Input pairs,
                                                   Input input) const {
        using Plane = warpgroup::Blocks<SUMMED, BLOCKS * sizeof(SplitBlock), sizeof(SplitBlock)>;
        const warpgroup::Panel<DOWN> right = {shared.inputs[half][0],
                                              input * warpgroup::PANEL_BYTES};
        const int offset = pairs * sizeof shared.pairs[0];
        multiply(whole(sums), adds, Plane{(const char *)shared.pairs, offset + BLOCK_BYTES}, right);
        multiply(whole(sums), true, Plane{(const char *)shared.pairs, offset}, right);
    }

    __device__ __forceinline__ void add_pairs(HeadSums &head) const {
        warpgroup::fence_registers(whole(head.dq)), warpgroup::fence_registers(whole(head.dk));
        warpgroup::open_batch();
        multiply_pairs<ALONG>(head.dq, true, OF_Q, OF_K);
        multiply_pairs<ALONG>(head.dk, true, OF_K, OF_K);
        multiply_pairs<DOWN>(head.dg, false, OF_Q, OF_Q);
        multiply_pairs<DOWN>(head.dg, true, OF_K, OF_K);
        finish_products(head);
    }
};

IK_DEVICE void run_group(Shared &shared, const Plan &plan, int64_t tasks) {
    const delta_job &job = plan.job;
    const int warp = uniform(threadIdx.x / WARP) - 4, half = warp / SPAN_CHUNKS;
    const float scale = (float)attention_nan_if_malformed(&job.problem, job.scale);
    auto &inputs = shared.inputs[half];
    unsigned step = 0;
    for_spans(job, tasks, [&](const attention_range &range, int64_t) {
        const int tokens = (int)(range.to - range.from);
        auto strip = [&](const attention_rows &rows) {
            return strip_of(rows, range, 2, half * SIDE, SIDE);
        };
        if (job.problem.keys < MMA_KEYS) {
            for (int byte = threadIdx.x % GROUP * 16; byte < sizeof inputs; byte += GROUP * 16)
                *(uint4 *)(inputs[0] + byte) = {};
            sync_warps(2 + half, GROUP);
        }
#pragma unroll 1
        for (int input = OF_Q; input <= OF_K; input++)
            fetch_tile<2>(inputs[input], strip(input == OF_Q ? job.q : job.k), 0, tokens);
        fragments::commit_copies();
        Warp own(shared, half, warp % SPAN_CHUNKS);
#pragma unroll 1
        for (int left = job.q.group; left > 0; left--) {
            HeadSums head;
            Sums pairs[SPAN_CHUNKS] = {};
            if (half == 0)
                own.add_values<OF_Q>(head, pairs, step, plan.value_pitch);
            else
                own.add_values<OF_K>(head, pairs, step, plan.value_pitch);
            fragments::wait_for_copies(0);
            sync_head();
            own.write_pairs(pairs, scale);
            warpgroup::fence_async_proxy();
            own.weigh_states(head, scale);
            sync_head();
            own.add_pairs(head);
            own.add_head(head, left == 1);
            sync_head();
        }
        own.replace_input(OF_Q, job.problem.normalize_qk);
        own.replace_input(OF_K, job.problem.normalize_qk);
        sync_warps(2 + half, GROUP);
#pragma unroll 1
        for (int input = OF_Q; input <= OF_K; input++)
            store_tile<2>(inputs[input], strip(input == OF_Q ? job.grad_q : job.grad_k), 0, tokens);
        sync_warps(2 + half, GROUP);
    });
}

#endif

__global__ void __launch_bounds__(hopper_threads(3 * GROUP), 1)
    differentiate_spans(const __grid_constant__ Plan plan, int64_t tasks) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char memory[];
    Shared &shared = *(Shared *)memory;
    if (threadIdx.x < STAGES) {
        bulk::init_barrier(shared.full[threadIdx.x]);
        bulk::init_barrier(shared.empty[threadIdx.x], 2 * GROUP);
    }
    clear_tiles((char *)shared.pairs, sizeof shared.pairs); /* for the zeros above the diagonal */
    warpgroup::fence_async_proxy();
    __syncthreads();
    /* The groups start with 168 registers a thread. */
    if (const int warp = uniform(threadIdx.x / WARP); warp < 4) {
        warpgroup::release_registers<40>();
        if (warp == 0)
            fetch_stages(shared, plan, tasks);
        if (warp == 1)
            serve_gates(shared, plan, tasks);
    } else {
        warpgroup::acquire_registers<232>();
        run_group(shared, plan, tasks);
    }
#endif
}

} // namespace
} // namespace delta::hopper

ik_status delta::keys_on_hopper(const ik_queue *queue, const Plan &plan) {
    using namespace hopper;
    const int64_t tasks = attention_range_count(&plan.job.problem, SPAN);
    return ik_cuda_launch(queue, "differentiating the delta rule", differentiate_spans,
                          grid_of(ik_min(tasks / plan.job.q.group, queue->gpu->multiprocessors)),
                          3 * GROUP, sizeof(Shared), plan, tasks);
}
