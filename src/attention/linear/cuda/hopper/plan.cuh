/* The host's part of the Hopper scan: the shape of a block, and the places in its shared memory. */
#ifndef IK_ATTENTION_LINEAR_CUDA_HOPPER_PLAN_CUH
#define IK_ATTENTION_LINEAR_CUDA_HOPPER_PLAN_CUH

#include "attention/linear/cuda/hopper/block.cuh"

struct HopperPlan {
    Layout layout;
    int64_t blocks;
    int threads, shared_bytes;
};

inline int element_size(const attention_pass *job) {
    return job->problem.dtype == IK_FLOAT32 ? 4 : 2;
}

/* Places the tiles in shared memory, and returns its size. */
inline int lay_out(Layout *layout, const attention_pass *job, int planes, int slices) {
    const int tile = element_size(job) * SIDE * CHUNK, z_bytes = layout->columns / SIDE * tile;
    const int outputs = job->summarises ? 0 : 1, score_bytes = planes * PANEL_BYTES;
    layout->tiles[OF_X] = slices * tile;
    layout->tiles[OF_Z] = (1 + outputs) * slices * tile;
    layout->stage_bytes = layout->tiles[OF_Z] + z_bytes;
    layout->planes = layout->stages * layout->stage_bytes;
    if (planes > 1) {
        layout->scores = layout->planes + (1 + outputs) * slices * planes * PANEL_BYTES;
        layout->tiles[OF_OUT] = layout->scores;
        layout->factors = layout->scores + outputs * (int)ik_max(score_bytes, z_bytes);
    } else {
        layout->scores = layout->planes;
        layout->tiles[OF_OUT] = layout->scores + score_bytes;
        layout->odd_output = z_bytes;
        layout->factors = layout->scores + outputs * (score_bytes + 2 * z_bytes);
    }
    layout->task = layout->factors + (job->problem.table ? sizeof(ChunkFactors) : 0);
    return layout->task + (layout->uses_ends ? 2 : 1) * sizeof(Task);
}

/* Returns whether every input has a map. */
inline bool map_operands(Layout *layout, const attention_pass *job) {
    bool maps_inputs = true;
    for (int index = 0; index < job->count; index++) {
        const attention_scan &scan = job->scans[index];
        const attention_rows *operands[] = {&scan.y, &scan.x, &scan.z, &scan.out};
        for (int operand = 0; operand < OPERANDS; operand++) {
            if (map_rows(&layout->maps[index][operand], *operands[operand], job->problem,
                         element_size(job)))
                layout->mapped[index] |= 1 << operand;
            else if (operand != OF_OUT)
                maps_inputs = false;
        }
    }
    return maps_inputs;
}

/* Whether so many blocks, one on each multiprocessor at a time, keep nine tenths of them busy. */
inline bool fills_waves(const ik_gpu_properties *gpu, int64_t blocks) {
    return 10 * blocks >= 9 * ik_round_up(blocks, gpu->multiprocessors);
}

/* `registers` are those of a thread. */
inline HopperPlan plan_for_hopper(const ik_gpu_properties *gpu, const attention_pass *job,
                                  int planes, int slices, int registers) {
    const attention_problem &problem = job->problem;
    const int64_t tasks = scan_tasks(job), narrow_blocks = ik_ceil_div(job->scans->columns, SIDE);
    auto waves = [&](int64_t blocks) { return ik_ceil_div(blocks, gpu->multiprocessors); };
    HopperPlan plan = {};
    Layout &layout = plan.layout;
    layout.uses_ends = planes == 1 && !problem.table && !problem.normalize &&
                       ik_max(problem.keys, problem.values) <= 2 * SIDE;
    const bool maps_inputs = map_operands(&layout, job);

    /* A block of twice the columns takes about 7/4 as long. */
    const bool has_ones = attention_has_ones(job, job->scans);
    const bool is_wide = !has_ones && narrow_blocks % 2 == 0 &&
                         7 * waves(tasks * narrow_blocks / 2) < 4 * waves(tasks * narrow_blocks);
    layout.columns = is_wide ? 2 * SIDE : SIDE;
    layout.column_blocks = (int)ik_ceil_div(job->scans->columns, layout.columns);
    plan.threads = (is_wide || has_ones ? 3 : 2) * warpgroup::THREADS;
    plan.blocks = tasks * layout.column_blocks;

    /* Two blocks on a multiprocessor hide each other's latency, and fill a partial last wave.
     * Otherwise one is better: the scans of a range stay closer, and share more reads in L2. */
    const int64_t chunks = ik_ceil_div(ik_min(problem.tokens, problem.segment), CHUNK);
    const bool is_long = problem.tokens * problem.batch >= 2048 * problem.sequences;
    const bool shares = waves(plan.blocks) > 1 &&
                        !(is_long && fills_waves(gpu, plan.blocks) && maps_inputs) &&
                        2 * plan.threads * ik_round_up(registers, 8) <= REGISTERS;
    plan.shared_bytes =
        (gpu->max_shared_bytes + BLOCK_OVERHEAD_BYTES) / (shares ? 2 : 1) - BLOCK_OVERHEAD_BYTES;
    layout.stages = (int)ik_min(ik_max(1, chunks), shares && is_long ? 2 : MOST_STAGES);
    while (lay_out(&layout, job, planes, slices) > plan.shared_bytes && layout.stages > 1)
        layout.stages--;
    return plan;
}

#endif
