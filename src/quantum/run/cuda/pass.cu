/* A pass over tiles in shared memory, forward or backward. For a single-tile state, one launch also
 * works out the gates, the observables and the gradients, with nothing for a row in global memory
 * but the final state. */
#include "quantum/run/cuda/pauli.cuh"
#include "quantum/run/cuda/stage.cuh"
#include "runtime/tensor.h"

namespace {

IN_KERNEL void unpack_if_inlined(const quantum_job &job, const shared_layout &shared,
                                 const inline_program &program) {
    if (!job.inlined)
        return;
    unpack(program, in_shared<uint4>(shared.program));
    __syncthreads();
}

/* Passes over tiles alternate in direction, so that each starts on the rows still in L2. */
IN_KERNEL thread_group group_for(const quantum_job &job, const quantum_pass &pass, int64_t block) {
    bool is_reversed = pass.bits < job.bits && (pass.first_section + job.is_backward) % 2;
    return thread_group(job, pass, is_reversed ? gridDim.x - 1 - block : block);
}

/* Loads a section's stages and computes its rotations. Ends with a barrier, after which the tiles
 * have arrived. */
template <typename real>
IN_KERNEL void start_section(const quantum_job &job, const quantum_section &section,
                             const shared_layout &shared, const thread_group &group) {
    if ((int)threadIdx.x < section.stages)
        in_shared<quantum_stage>(shared.stages)[threadIdx.x] =
            PART(job, stages)[section.first_stage + threadIdx.x];
    fill_rotations(job, section, group.rows, group.tile,
                   in_shared<quaternion<real>>(shared.rotations));
    await_copies();
}

template <typename real>
IN_KERNEL thread_amplitudes<real, unsigned> hold_state(const thread_group &group) {
    return {in_shared<amplitude<real>>(0) + group.origin, group.rank, group.bits, group.spacing};
}

/* A group of several warps goes through this many observables before it adds the warps' shares. */
constexpr int OBSERVED_AT_ONCE = 16;

template <typename real> IN_KERNEL void observe(const quantum_job &job, const thread_group &group) {
    __shared__ real shares[OBSERVED_AT_ONCE][2][BLOCK / WARP];
    pauli_expectation<real, unsigned> sums{hold_state<real>(group)};
    auto write = [&](int64_t column, bool is_variance, double mean, double square) {
        VIEW_AT(job.out, group.row, column) = (real)(is_variance ? square - mean * mean : mean);
    };
#pragma unroll 1
    for (int i = 0; i < job.observables; i++) {
        quantum_observable observable = PART(job, observables)[i];
        real earlier = 0, latest = 0;
        int slot = i % OBSERVED_AT_ONCE;
#pragma unroll 1
        for (int power = observable.is_variance; power >= 0; power--) {
            earlier = latest;
            latest = sum_in_warp((real)sums.share_of(job, observable.sum + power), group.bits);
        }
        if (group.bits <= WARP_BITS) {
            if (group.is_live && group.rank == 0)
                write(observable.column, observable.is_variance, latest, earlier);
            continue;
        }
        if (group.rank % WARP < 2)
            shares[slot][group.rank % WARP][group.rank / WARP] =
                group.rank % WARP ? earlier : latest;
        if (slot < OBSERVED_AT_ONCE - 1 && i < job.observables - 1)
            continue;
        __syncthreads();
        if ((int)group.rank <= slot) {
            double mean = 0, square = 0;
#pragma unroll 2
            for (int warp = 0; warp < 1 << (group.bits - WARP_BITS); warp++)
                mean += shares[group.rank][0][warp], square += shares[group.rank][1][warp];
            observable = PART(job, observables)[i - slot + group.rank];
            write(observable.column, observable.is_variance, mean, square);
        }
        __syncthreads();
    }
}

template <typename real>
IN_KERNEL void seed(const quantum_job &job, const thread_group &group, amplitude<real> *lambda) {
    pauli_expectation<real, unsigned> sums{hold_state<real>(group)};
    adjoint_seed<real, unsigned> seeds{hold_state<real>(group)};
#pragma unroll 1
    for (int i = 0; i < job.observables; i++) {
        quantum_observable observable = PART(job, observables)[i];
        double weight = 2 * (double)VIEW_AT(job.out, group.row, observable.column), by_mean = 1;
        if (observable.is_variance)
            by_mean = -2 * group.sum((real)sums.share_of(job, observable.sum));
#pragma unroll 1
        for (int power = 0; power <= observable.is_variance; power++)
            seeds.add(job, observable.sum + power, power ? weight : by_mean * weight);
    }
    seeds.flush();
#pragma unroll
    for (int k = 0; k < HELD; k++) {
        amplitude<real> &own = lambda[group.slot(k)];
        own = {own.re + seeds.lambda[k].re, own.im + seeds.lambda[k].im};
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK, 12 / sizeof(real))
    apply_kernel(const __grid_constant__ quantum_job job, const __grid_constant__ quantum_pass pass,
                 const __grid_constant__ shared_layout shared,
                 const __grid_constant__ inline_program program) {
    unpack_if_inlined(job, shared, program);
    const thread_group group = group_for(job, pass, blockIdx.x);
    amplitude<real> *psi = in_shared<amplitude<real>>(0);
    if (pass.starts)
        clear_tile(group, psi);
    else
        fetch_tile(job, pass, group, job.state, pass.filled, psi);
    if (pass.starts && group.tile == 0 && group.rank == 0)
        psi[group.origin].re = 1;
#pragma unroll 1
    for (int number = 0; number < pass.sections; number++) {
        const quantum_section section = PART(job, sections)[pass.first_section + number];
        if (number > 0)
            __syncthreads();
        start_section<real>(job, section, shared, group);
#pragma unroll 1
        for (int i = 0; i < section.stages; i++) {
            apply_stage<real>(job, pass, shared, group, in_shared<quantum_stage>(shared.stages)[i]);
            group.sync();
        }
    }
    if (job.state)
        store_tile(job, pass, group, psi, job.state);
    if (pass.bits == job.bits && !job.is_backward)
        observe<real>(job, group);
}

template <typename real>
IN_KERNEL void clear_input_gradients(const quantum_job &job, const thread_group &group) {
#pragma unroll 1
    for (int64_t i = group.rank; group.is_live && i < job.grad_inputs.columns; i += 1 << group.bits)
        VIEW_AT(job.grad_inputs, group.row, i) = 0;
}

IN_KERNEL double *own_section_sums(const quantum_job &job, const quantum_pass &pass) {
    return job.section_blocks ? job.partials + blockIdx.x * pass.most_grads : nullptr;
}

/* Takes a section's moments to the gradients or, for one tile of several, to job.partials. */
template <typename real>
IN_KERNEL void finish_section(const quantum_job &job, const quantum_pass &pass,
                              const quantum_section &section, const shared_layout &shared,
                              const thread_group &group) {
    auto moment = [&](int rotation, const quantum_op &op, int axis) {
        return sum_of_shares<real>(shared, group, rotation, op, axis);
    };
    __syncthreads();
    if (pass.bits == job.bits) {
        fill_grads(job, section, group.rows, moment, in_shared<real>(shared.rotations));
        __syncthreads();
        gather_grads(job, section, group.rows, in_shared<real>(shared.rotations),
                     own_section_sums(job, pass));
        __syncthreads();
        return;
    }
#pragma unroll 1
    for (int i = (int)threadIdx.x; i < 3 * section.ops; i += (int)blockDim.x) {
        const quantum_op &op = PART(job, ops)[section.first_op + i / 3];
        job.partials[(group.row << pass.tile_bits | group.tile) * 3 * section.ops + i] =
            as_in_tile(group.tile, op, QUANTUM_X + i % 3, moment(op.first_rotation, op, i % 3));
    }
}

/* From section `last` down to the first, or with section_blocks that one alone. */
template <typename real>
IN_KERNEL void undo_tiles(const quantum_job &job, const quantum_pass &pass,
                          const shared_layout &shared, const thread_group &group, int last) {
    amplitude<real> *psi = in_shared<amplitude<real>>(0);
    amplitude<real> *lambda = in_shared<amplitude<real>>(shared.adjoint);
    bool is_measured = pass.bits == job.bits && last == pass.sections - 1;
    int first = job.section_blocks ? last : 0;
    fetch_tile(job, pass, group, job.state, job.bits, psi);
    if (is_measured && !job.readouts)
        clear_tile(group, lambda);
    else
        fetch_tile(job, pass, group, job.adjoint, job.bits, lambda);
    if (is_measured)
        clear_input_gradients<real>(job, group);
#pragma unroll 1
    for (int number = last; number >= first; number--) {
        const quantum_section section = PART(job, sections)[pass.first_section + number];
        start_section<real>(job, section, shared, group);
        if (is_measured && job.observables && number == last) {
            seed(job, group, lambda);
            group.sync();
        }
#pragma unroll 1
        for (int i = section.stages - 1; i >= 0; i--) {
            undo_stage<real>(job, pass, shared, group, in_shared<quantum_stage>(shared.stages)[i]);
            group.sync();
        }
        finish_section<real>(job, pass, section, shared, group);
    }
    if (pass.starts && first == 0)
        return;
    store_tile(job, pass, group, psi, job.state);
    store_tile(job, pass, group, lambda, job.adjoint);
    __syncthreads();
}

/* For single-tile states a block is one part of the weight sums, so it may loop over several sets
 * of rows. */
template <typename real>
__global__ void __launch_bounds__(BLOCK, 8 / sizeof(real))
    undo_kernel(const __grid_constant__ quantum_job job, const __grid_constant__ quantum_pass pass,
                const __grid_constant__ shared_layout shared, int64_t blocks, int last,
                const __grid_constant__ inline_program program) {
    unpack_if_inlined(job, shared, program);
    if (pass.bits == job.bits && job.is_first && last == pass.sections - 1 &&
        blockIdx.x < job.parts) {
#pragma unroll 1
        for (int64_t i = threadIdx.x; i < job.grad_weights.columns; i += blockDim.x)
            own_weight_sums(job)[i] = 0;
    }
#pragma unroll 1
    for (int i = threadIdx.x; job.section_blocks && i < pass.most_grads; i += blockDim.x)
        own_section_sums(job, pass)[i] = 0;
#pragma unroll 1
    for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x)
        undo_tiles<real>(job, pass, shared, group_for(job, pass, block), last);
}

/* A warp adds the blocks' sums for one of a section's weights. */
__global__ void add_section_kernel(const __grid_constant__ quantum_job job, int number, int pitch) {
    const quantum_section section = job.program.sections[number];
    int i = (int)(thread_in_grid() / WARP);
    if (i >= section.weight_uses)
        return;
    const quantum_use use = job.program.uses[section.first_use + section.input_uses + i];
    double total = 0;
#pragma unroll 8
    for (int64_t block = threadIdx.x % WARP; block < job.section_blocks; block += WARP)
        total += job.partials[block * pitch + i];
    total = sum_in_warp(total, WARP_BITS);
    if (use.run && threadIdx.x % WARP == 0)
        job.weight_sums[use.index] += total;
}

constexpr int SECTION_MOMENTS = 3 * QUANTUM_SECTION_OPS, MOST_GATHERERS = 1024;

/* Sums the moments of a row's tiles, in as many slices as the block has threads for, and takes them
 * on to the gradients. A block is one part of the weight sums. */
template <typename real>
__global__ void __launch_bounds__(MOST_GATHERERS)
    gather_kernel(const __grid_constant__ quantum_job job, int section_number, int tile_bits) {
    __shared__ double shares[MOST_GATHERERS];
    __shared__ real moments[SECTION_MOMENTS], grads[QUANTUM_SECTION_GRADS];
    const quantum_section section = PART(job, sections)[section_number];
    if (section.input_uses + section.weight_uses == 0)
        return;
    int values = 3 * section.ops, value = (int)threadIdx.x % values,
        slice = (int)threadIdx.x / values;
    int64_t tiles = (int64_t)1 << tile_bits, slices = ik_min(tiles, blockDim.x / values);
    for (int64_t row = blockIdx.x; row < job.rows; row += gridDim.x) {
        double total = 0;
#pragma unroll 8
        for (int64_t tile = slice; tile < (slice < slices ? tiles : 0); tile += slices)
            total += job.partials[(row * tiles + tile) * values + value];
        shares[threadIdx.x] = total;
        __syncthreads();
        if (slice == 0) {
            for (int i = 1; i < slices; i++)
                total += shares[i * values + value];
            moments[PART(job, ops)[section.first_op + value / 3].first_rotation * 3 + value % 3] =
                (real)total;
        }
        __syncthreads();
        auto moment = [&](int rotation, const quantum_op &, int axis) {
            return moments[rotation * 3 + axis];
        };
        fill_grads(job, section, {row, 0}, moment, grads);
        __syncthreads();
        gather_grads(job, section, {row, 0}, grads);
    }
}

int64_t blocks_in(const quantum_job *job, const quantum_pass *pass) {
    return ik_ceil_div(job->rows << pass->tile_bits, 1 << quantum_block_row_bits(pass->bits));
}

template <typename Kernel, typename... More>
ik_status launch(const ik_queue *queue, const char *doing, Kernel kernel, const quantum_job *job,
                 const quantum_pass *pass, bool undoes, int64_t grid, More... more) {
    shared_layout shared(*pass, ik_dtype_size(job->dtype), undoes,
                         job->inlined ? job->inlined->bytes : 0);
    quantum_job own = *job;
    if (job->inlined)
        own.program = program_in_shared(job->inlined, shared.program);
    return ik_cuda_launch(queue, doing, kernel, (unsigned)grid, 1U << block_bits(pass->bits),
                          shared.end, own, *pass, shared, more..., inline_program(job->inlined, 0));
}

} // namespace

bool quantum_cuda_can_inline(const ik_gpu_properties *gpu, const quantum_job *job,
                             const quantum_pass *pass, size_t bytes) {
    constexpr unsigned STATIC_BYTES = 4096;
    if (bytes > INLINE_PROGRAM_BYTES)
        return false;
    shared_layout shared(*pass, ik_dtype_size(job->dtype), job->is_backward, bytes);
    return shared.end + STATIC_BYTES <= (unsigned)gpu->max_shared_bytes;
}

ik_status quantum_cuda_apply(const ik_queue *queue, const quantum_job *job,
                             const quantum_pass *pass) {
    return launch(queue, "applying a circuit's gates", FOR_DTYPE(job, apply_kernel), job, pass,
                  false, blocks_in(job, pass));
}

ik_status quantum_cuda_undo(const ik_queue *queue, const quantum_job *job,
                            const quantum_pass *pass) {
    bool is_single_tile = pass->bits == job->bits;
    int64_t blocks = blocks_in(job, pass);
    int64_t grid = job->section_blocks ? job->section_blocks : is_single_tile ? job->parts : blocks;
    for (int last = pass->sections - 1; last >= 0; last--) {
        IK_TRY(launch(queue, "undoing a circuit's gates", FOR_DTYPE(job, undo_kernel), job, pass,
                      true, grid, blocks, last));
        if (!job->section_blocks)
            break;
        IK_TRY(ik_cuda_launch(queue, "summing a circuit's gradients", add_section_kernel,
                              job->weight_sums ? blocks_for(pass->most_grads * WARP) : 0, BLOCK, 0,
                              *job, last, pass->most_grads));
    }
    if (is_single_tile)
        return IK_OK;
    unsigned gatherers = pass->tile_bits < 6 ? SECTION_MOMENTS : MOST_GATHERERS;
    return ik_cuda_launch(queue, "differentiating a circuit's gates", FOR_DTYPE(job, gather_kernel),
                          (unsigned)job->parts, gatherers, 0, *job, pass->first_section,
                          pass->tile_bits);
}
