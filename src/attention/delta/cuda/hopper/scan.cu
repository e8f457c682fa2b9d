/* The scans by warp groups, for sm_90a, where the plan reads inputs.
 *
 * Floor per span and 32 columns, in 64 x 64 x 16 products: 40 for the outputs, 24 for the residuals
 * and 40 in reverse. A sequence's spans are in series, so a call with few heads waits for those.
 *
 * A block's first group moves tiles, and each other holds 32 columns of a state. Blocks with
 * neighbouring columns form a cluster of two, and each fetches half of what they share. */
#include "attention/delta/cuda/hopper/consumer.cuh"
#include "primitives/cuda/bulk_copy.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define IK_IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define IK_IN_PAIRS
#endif

namespace delta::hopper {
namespace {

constexpr int STAGES = 3, MOST_GROUPS = 2;

enum StripName { OF_K, OF_Q, OF_VALUES, OF_RESULTS, STRIPS };

struct Maps {
    bulk::Map inputs[2]; /* of k and q */
    bool exist;
};

struct Shared {
    Stage stages[STAGES];
    Strip strips[STRIPS];
    uint64_t full[STAGES], empty[STAGES];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A sequence's spans in the order of a pass, and their stages. */
template <Pass PASS> struct Spans {
    const int length, count;
    int step = 0, stage = 0, phase = 0;

    __device__ explicit Spans(const attention_range &range)
        : length(uniform((int)range.length)), count((int)ik_ceil_div(length, SPAN)) {}

    __device__ __forceinline__ int number(int ago = 0) const {
        return PASS == REVERSE ? count - 1 - step + ago : step - ago;
    }

    __device__ __forceinline__ int tokens(int ago = 0) const {
        return min(SPAN, length - number(ago) * SPAN);
    }

    __device__ __forceinline__ void advance() {
        step++, stage++;
        if (stage == STAGES)
            stage = 0, phase ^= 1;
    }
};

/* Starts the bulk copies of a span. One lane of each warp calls it. */
template <Pass PASS>
IK_DEVICE void fetch_in_bulk(Stage &stage, bulk::Barrier &full, int warp, const Record &record,
                             const Maps *maps, int4 corner) {
    constexpr int KINDS = PASS == RESIDUALS ? 1 : 2;
    constexpr int FACTOR_BYTES =
        PASS == OUTPUTS ? offsetof(ScanFactors, beta) : sizeof(ScanFactors);
    const int rank = blockIdx.x % 2, which = warp % 2;
    if (warp == 0) {
        bulk::expect_bytes(full, FACTOR_BYTES + KINDS * (sizeof record.triangles[0] +
                                                         (maps ? sizeof stage.k : 0)));
        bulk::fetch(&stage.factors, &record.factors, FACTOR_BYTES, full);
    }
    if (which >= KINDS)
        return;
    if (warp < 2 && maps)
        bulk::multicast(which == OF_K ? stage.k[rank] : stage.q[rank], maps->inputs[which], corner,
                        full);
    if (warp < 2)
        return;
#pragma unroll
    for (int even = 0; even < BLOCKS; even += 2)
        bulk::multicast(stage.triangles[which][even + rank],
                        record.triangles[which][triangle_index(even, 0) + rank * (even + 1)],
                        (even + rank + 1) * sizeof(SplitBlock), full);
}

/* Stores a whole span's results and fetches another's values in their place, where both are
 * aligned. store_tile and fetch_tile take longer over that than the consumers do over a span. */
struct AlignedValues {
    static constexpr int LANES = ROW_BYTES / 16, ROWS = GROUP / LANES;
    Strip values, results; /* from the thread's first unit */
    int offset;

    __device__ explicit AlignedValues(const Strip (&strips)[STRIPS])
        : values(strips[OF_VALUES]), results(strips[OF_RESULTS]) {
        const int row = threadIdx.x / LANES, byte = threadIdx.x % LANES * 16;
        offset = warpgroup::swizzled(row, byte);
        values.data += row * values.token_bytes + byte, values.bytes -= byte;
        results.data += row * results.token_bytes + byte, results.bytes -= byte;
    }

    __device__ __forceinline__ void replace(char *panel, bool stores, int done, int next) const {
        char *to = results.data + done * results.token_bytes;
        const char *from = values.data + next * values.token_bytes;
        uint4 units[SPAN / ROWS];
#pragma unroll
        for (int pass = 0; stores && pass < SPAN / ROWS; pass++)
            units[pass] = *(const uint4 *)(panel + offset + pass * ROWS * ROW_BYTES);
#pragma unroll
        for (int pass = 0; pass < SPAN / ROWS; pass++) {
            if (stores && results.bytes > 0)
                __stwb((uint4 *)(to + pass * ROWS * results.token_bytes), units[pass]);
            if (values.bytes > 0)
                fragments::copy_async<16>(panel + offset + pass * ROWS * ROW_BYTES,
                                          from + pass * ROWS * values.token_bytes, true);
        }
    }
};

/* A bulk copy of a packed sequence's last span would run into the next sequence. That span, and
 * tensors that have no map, are copied by the whole group, as the values always are. */
template <Pass PASS>
IK_DEVICE void run_producer(Shared &shared, const Plan &plan, const Maps &maps,
                            const attention_range &range) {
    const attention_problem &problem = plan.job.problem;
    const Record *const records = (const Record *)plan.records + task_of(problem, range, SPAN, 0);
    const int warp = uniform(threadIdx.x / WARP);
    const bool ends_tensor = range.start + range.length == problem.tokens;
    const int4 corner = {(int)blockIdx.x % 2 * SIDE, (int)range.start,
                         (int)attention_head(&plan.job.k, range.head), (int)range.batch};
    const AlignedValues aligned(shared.strips);
    const bool is_aligned =
        maps.exist && uniform(aligned.values.unit == 16 && aligned.results.unit == 16);
#pragma unroll 1
    for (Spans<PASS> spans(range); spans.step < spans.count + STAGES; spans.advance()) {
        Stage &stage = shared.stages[spans.stage];
        bulk::Barrier &full = shared.full[spans.stage];
        const bool fetches = spans.step < spans.count, stores = spans.step >= STAGES;
        const bool is_mapped = maps.exist && (ends_tensor || spans.tokens() == SPAN);
        const int first = spans.number() * SPAN;
        if (stores)
            bulk::await(shared.empty[spans.stage], spans.phase ^ 1);
        if (fetches && bulk::is_elected())
            fetch_in_bulk<PASS>(stage, full, warp, records[spans.number() * problem.heads],
                                is_mapped ? &maps : nullptr,
                                {corner.x, corner.y + first, corner.z, corner.w});
        __syncwarp();
        if (is_aligned && fetches && stores && spans.tokens() + spans.tokens(STAGES) == 2 * SPAN) {
            aligned.replace(stage.values, PASS != RESIDUALS, spans.number(STAGES) * SPAN, first);
            bulk::arrive_with_copies(full);
            continue;
        }
        if (stores && PASS != RESIDUALS) {
            store_tile<2>(stage.values, shared.strips[OF_RESULTS], spans.number(STAGES) * SPAN,
                          spans.tokens(STAGES));
            sync_warps(1, GROUP);
        }
        if (!fetches)
            continue;
#pragma unroll 1
        for (int which = is_mapped ? OF_VALUES : OF_K; which <= OF_VALUES; which++)
            if (PASS != RESIDUALS || which != OF_Q)
                fetch_tile<2>((char *)&stage + which * sizeof stage.k, shared.strips[which], first,
                              spans.tokens());
        if (is_mapped && shared.strips[OF_VALUES].unit > 2) {
            bulk::arrive_with_copies(full);
        } else {
            fragments::commit_copies();
            fragments::wait_for_copies(0);
            warpgroup::fence_async_proxy();
            bulk::arrive(full);
        }
    }
}

template <Pass PASS>
IK_DEVICE void run_consumer(Shared &shared, const Plan &plan, const attention_range &range,
                            int block_column) {
    const delta_job &job = plan.job;
    const attention_problem &problem = job.problem;
    const int warp = uniform(threadIdx.x / WARP) - 4, lane = threadIdx.x % WARP;
    const int first = block_column + warp * WARP_COLUMNS;
    auto state_in = [&](const attention_states &states) {
        return attention_state_at(&problem, &states, range.sequence, range.head, false);
    };
    Consumer own;
    own.own_values = warpgroup::swizzled(lane, 16 * warp);
    own.move<false>(problem, state_in(PASS == REVERSE ? job.grad_final : job.initial),
                    first + lane / 4);
    char *const kept = plan.kept + task_of(problem, range, SPAN, 0) * plan.kept_bytes +
                       first / WARP_COLUMNS * sizeof(KeptColumns);
#pragma unroll 1
    for (Spans<PASS> spans(range); spans.step < spans.count; spans.advance()) {
        KeptColumns *const own_kept =
            first < plan.value_pitch
                ? (KeptColumns *)(kept + spans.number() * problem.heads * plan.kept_bytes)
                : nullptr;
        own.stage = shared.stages + spans.stage;
        bulk::await(shared.full[spans.stage], spans.phase);
        if (PASS == OUTPUTS)
            own.find_outputs();
        else
            PASS == REVERSE ? own.reverse(own_kept) : own.find_residuals(own_kept);
        bulk::arrive(shared.empty[spans.stage]);
        if (lane == 0) /* the other block writes only what the warp's products read */
            bulk::arrive(shared.empty[spans.stage], 1 - blockIdx.x % 2);
    }
    if (PASS != RESIDUALS)
        own.move<true>(problem, state_in(PASS == REVERSE ? job.grad_initial : job.final),
                       first + lane / 4);
}

#endif

/* With `both_ways`, every other cluster finds the residuals instead. */
template <Pass PASS>
__global__ void IK_IN_PAIRS __launch_bounds__(hopper_threads((1 + MOST_GROUPS) * GROUP), 1)
    scan_spans(const __grid_constant__ Maps maps, const __grid_constant__ Plan plan,
               bool both_ways) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char memory[];
    Shared &shared = *(Shared *)memory;
    const delta_job &job = plan.job;
    const bool finds_residuals = PASS == REVERSE && both_ways && blockIdx.x / 2 % 2;
    const bool is_reverse = PASS == REVERSE && !finds_residuals;
    const unsigned groups = blockDim.x / GROUP - 1, width = groups * GROUP_COLUMNS;
    const unsigned cluster = blockIdx.x / 2 >> both_ways;
    const unsigned clusters = (job.problem.values + 2 * width - 1) / (2 * width);
    const int column = (cluster % clusters * 2 + blockIdx.x % 2) * width;
    const attention_range range = delta_sequence(&job.problem, cluster / clusters);
    if (const unsigned which = threadIdx.x; which < STRIPS) {
        const attention_rows &rows = which == OF_K        ? job.k
                                     : which == OF_Q      ? job.q
                                     : which == OF_VALUES ? is_reverse ? job.grad_out : job.v
                                     : is_reverse         ? job.grad_v
                                                          : job.out;
        shared.strips[which] = which < OF_VALUES ? strip_of(rows, range, 2, 0, MMA_KEYS)
                                                 : strip_of(rows, range, 2, column, width);
        if (which < STAGES) {
            bulk::init_barrier(shared.full[which], GROUP + 1);
            bulk::init_barrier(shared.empty[which], groups * (GROUP + GROUP / WARP));
        }
    }
    /* Nothing else writes the triangles' zeros, or what pads a tile. */
    const bool is_padded = job.problem.keys < MMA_KEYS || column + width > job.problem.values;
    const int from = is_padded ? 0 : offsetof(Stage, triangles);
    for (int stage = 0; stage < STAGES && stage * SPAN < range.length; stage++)
        clear_tiles((char *)&shared.stages[stage] + from, offsetof(Stage, factors) - from);
    warpgroup::fence_async_proxy();
    bulk::sync_cluster();
    /* The groups start with 168 registers a thread. */
    if (uniform(threadIdx.x < GROUP)) {
        warpgroup::release_registers<56>();
        if (finds_residuals)
            run_producer<RESIDUALS>(shared, plan, maps, range);
        else
            run_producer<PASS>(shared, plan, maps, range);
    } else {
        warpgroup::acquire_registers<224>();
        if (finds_residuals)
            run_consumer<RESIDUALS>(shared, plan, range, column);
        else
            run_consumer<PASS>(shared, plan, range, column);
    }
#endif
}

} // namespace
} // namespace delta::hopper

/* Narrow blocks spread few heads over the card, and wide ones keep the tensor cores busier. */
ik_status delta::scan_on_hopper(const ik_queue *queue, const Plan &plan, Pass pass) {
    using namespace hopper;
    const attention_problem &problem = plan.job.problem;
    Maps maps;
    maps.exist = map_rows(&maps.inputs[OF_K], plan.job.k, problem, 2) &&
                 map_rows(&maps.inputs[OF_Q], plan.job.q, problem, 2);
    auto blocks = [&](int groups) {
        return problem.sequences * problem.heads * (pass == BOTH_WAYS ? 2 : 1) * 2 *
               ik_ceil_div(problem.values, 2 * groups * GROUP_COLUMNS);
    };
    const bool is_wide = blocks(1) > queue->gpu->multiprocessors && blocks(MOST_GROUPS) < blocks(1);
    const int groups = is_wide ? MOST_GROUPS : 1;
    return ik_cuda_launch(queue, "running the delta rule",
                          pass == OUTPUTS ? scan_spans<OUTPUTS> : scan_spans<REVERSE>,
                          grid_of(blocks(groups)), (1 + groups) * GROUP, sizeof(Shared), maps, plan,
                          pass == BOTH_WAYS);
}
