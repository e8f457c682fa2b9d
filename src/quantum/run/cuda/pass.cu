/* A pass over tiles in shared memory, forward or backward. For a whole state, one launch also works
 * out the gates, the observables and the gradients, with nothing for a row in global memory but the
 * final state. */
#include "core/tensor.h"
#include "quantum/run/cuda/pauli.cuh"
#include "quantum/run/cuda/stage.cuh"

namespace {

IN_KERNEL void unpack_if_carried(const quantum_job &job, const layout &room,
                                 const parcel &program) {
    if (!job.carried)
        return;
    unpack(program, in_shared<uint4>(room.program));
    __syncthreads();
}

/* Passes over tiles take turns in direction, so that each starts on the rows still in L2. */
IN_KERNEL team team_for(const quantum_job &job, const quantum_pass &pass, int64_t block) {
    bool is_reversed = pass.bits < job.bits && (pass.first_leg + job.is_backward) % 2;
    return team(job, pass, is_reversed ? gridDim.x - 1 - block : block);
}

/* Ends with the block in step, and its tiles in place. */
template <typename real>
IN_KERNEL void start_leg(const quantum_job &job, const quantum_leg &leg, const layout &room,
                         const team &us) {
    if ((int)threadIdx.x < leg.stages)
        in_shared<quantum_stage>(room.stages)[threadIdx.x] =
            PART(job, stages)[leg.first_stage + threadIdx.x];
    fill_turns(job, leg, us.rows, us.tile, in_shared<quaternion<real>>(room.turns));
    await_copies();
}

template <typename real> IN_KERNEL holding<real, unsigned> hold_state(const team &us) {
    return {in_shared<amplitude<real>>(0) + us.origin, us.member, us.bits, us.spacing};
}

/* A team of several warps goes through this many observables before it adds the warps' shares. */
constexpr int OBSERVED_AT_ONCE = 16;

template <typename real> IN_KERNEL void observe(const quantum_job &job, const team &us) {
    __shared__ real shares[OBSERVED_AT_ONCE][2][BLOCK / WARP];
    expecting<real, unsigned> sums{hold_state<real>(us)};
    auto write = [&](int64_t column, bool is_variance, double mean, double square) {
        VIEW_AT(job.out, us.row, column) = (real)(is_variance ? square - mean * mean : mean);
    };
#pragma unroll 1
    for (int i = 0; i < job.observables; i++) {
        quantum_observable observable = PART(job, observables)[i];
        real earlier = 0, latest = 0;
        int slot = i % OBSERVED_AT_ONCE;
#pragma unroll 1
        for (int power = observable.is_variance; power >= 0; power--) {
            earlier = latest;
            latest = sum_in_warp((real)sums.share_of(job, observable.sum + power), us.bits);
        }
        if (us.bits <= WARP_BITS) {
            if (us.is_live && us.member == 0)
                write(observable.column, observable.is_variance, latest, earlier);
            continue;
        }
        if (us.member % WARP < 2)
            shares[slot][us.member % WARP][us.member / WARP] = us.member % WARP ? earlier : latest;
        if (slot < OBSERVED_AT_ONCE - 1 && i < job.observables - 1)
            continue;
        __syncthreads();
        if ((int)us.member <= slot) {
            double mean = 0, square = 0;
#pragma unroll 2
            for (int warp = 0; warp < 1 << (us.bits - WARP_BITS); warp++)
                mean += shares[us.member][0][warp], square += shares[us.member][1][warp];
            observable = PART(job, observables)[i - slot + us.member];
            write(observable.column, observable.is_variance, mean, square);
        }
        __syncthreads();
    }
}

template <typename real>
IN_KERNEL void seed(const quantum_job &job, const team &us, amplitude<real> *lambda) {
    expecting<real, unsigned> sums{hold_state<real>(us)};
    seeding<real, unsigned> seeds{hold_state<real>(us)};
#pragma unroll 1
    for (int i = 0; i < job.observables; i++) {
        quantum_observable observable = PART(job, observables)[i];
        double weight = 2 * (double)VIEW_AT(job.out, us.row, observable.column), by_mean = 1;
        if (observable.is_variance)
            by_mean = -2 * us.sum((real)sums.share_of(job, observable.sum));
#pragma unroll 1
        for (int power = 0; power <= observable.is_variance; power++)
            seeds.add(job, observable.sum + power, power ? weight : by_mean * weight);
    }
    seeds.flush();
#pragma unroll
    for (int k = 0; k < HELD; k++) {
        amplitude<real> &own = lambda[us.slot(k)];
        own = {own.re + seeds.lambda[k].re, own.im + seeds.lambda[k].im};
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK, 12 / sizeof(real))
    apply_kernel(const __grid_constant__ quantum_job job, const __grid_constant__ quantum_pass pass,
                 const __grid_constant__ layout room, const __grid_constant__ parcel program) {
    unpack_if_carried(job, room, program);
    const team us = team_for(job, pass, blockIdx.x);
    amplitude<real> *psi = in_shared<amplitude<real>>(0);
    if (pass.starts)
        clear_tile(us, psi);
    else
        fetch_tile(job, pass, us, job.state, pass.filled, psi);
    if (pass.starts && us.tile == 0 && us.member == 0)
        psi[us.origin].re = 1;
#pragma unroll 1
    for (int number = 0; number < pass.legs; number++) {
        const quantum_leg leg = PART(job, legs)[pass.first_leg + number];
        if (number > 0)
            __syncthreads();
        start_leg<real>(job, leg, room, us);
#pragma unroll 1
        for (int i = 0; i < leg.stages; i++) {
            apply_stage<real>(job, pass, room, us, in_shared<quantum_stage>(room.stages)[i]);
            us.wait();
        }
    }
    if (job.state)
        store_tile(job, pass, us, psi, job.state);
    if (pass.bits == job.bits && !job.is_backward)
        observe<real>(job, us);
}

template <typename real>
IN_KERNEL void clear_input_gradients(const quantum_job &job, const team &us) {
#pragma unroll 1
    for (int64_t i = us.member; us.is_live && i < job.grad_inputs.columns; i += 1 << us.bits)
        VIEW_AT(job.grad_inputs, us.row, i) = 0;
}

/* Takes a leg's moments to the gradients or, for one tile of several, to job.partials. */
template <typename real>
IN_KERNEL void finish_leg(const quantum_job &job, const quantum_pass &pass, const quantum_leg &leg,
                          const layout &room, const team &us) {
    auto moment = [&](int turn, const quantum_op &op, int axis) {
        return sum_of_shares<real>(room, us, turn, op, axis);
    };
    __syncthreads();
    if (pass.bits == job.bits) {
        fill_slopes(job, leg, us.rows, moment, in_shared<real>(room.turns));
        __syncthreads();
        gather_slopes(job, leg, us.rows, in_shared<real>(room.turns));
        __syncthreads();
        return;
    }
#pragma unroll 1
    for (int i = (int)threadIdx.x; i < 3 * leg.ops; i += (int)blockDim.x) {
        const quantum_op &op = PART(job, ops)[leg.first_op + i / 3];
        job.partials[(us.row << pass.tile_bits | us.tile) * 3 * leg.ops + i] =
            as_in_tile(us.tile, op, QUANTUM_X + i % 3, moment(op.first_turn, op, i % 3));
    }
}

template <typename real>
IN_KERNEL void undo_tiles(const quantum_job &job, const quantum_pass &pass, const layout &room,
                          const team &us) {
    amplitude<real> *psi = in_shared<amplitude<real>>(0);
    amplitude<real> *lambda = in_shared<amplitude<real>>(room.adjoint);
    bool is_whole = pass.bits == job.bits;
    fetch_tile(job, pass, us, job.state, job.bits, psi);
    if (is_whole && !job.readouts)
        clear_tile(us, lambda);
    else
        fetch_tile(job, pass, us, job.adjoint, job.bits, lambda);
    if (is_whole)
        clear_input_gradients<real>(job, us);
#pragma unroll 1
    for (int number = pass.legs - 1; number >= 0; number--) {
        const quantum_leg leg = PART(job, legs)[pass.first_leg + number];
        start_leg<real>(job, leg, room, us);
        if (is_whole && job.observables && number == pass.legs - 1) {
            seed(job, us, lambda);
            us.wait();
        }
#pragma unroll 1
        for (int i = leg.stages - 1; i >= 0; i--) {
            undo_stage<real>(job, pass, room, us, in_shared<quantum_stage>(room.stages)[i]);
            us.wait();
        }
        finish_leg<real>(job, pass, leg, room, us);
    }
    if (pass.starts)
        return;
    store_tile(job, pass, us, psi, job.state);
    store_tile(job, pass, us, lambda, job.adjoint);
    __syncthreads();
}

/* For whole states a block is one part of the weight sums, so it may have several turns of rows. */
template <typename real>
__global__ void __launch_bounds__(BLOCK, 8 / sizeof(real))
    undo_kernel(const __grid_constant__ quantum_job job, const __grid_constant__ quantum_pass pass,
                const __grid_constant__ layout room, int64_t blocks,
                const __grid_constant__ parcel program) {
    unpack_if_carried(job, room, program);
    if (pass.bits == job.bits && job.is_first) {
#pragma unroll 1
        for (int64_t i = threadIdx.x; i < job.grad_weights.columns; i += blockDim.x)
            own_weight_sums(job)[i] = 0;
    }
#pragma unroll 1
    for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x)
        undo_tiles<real>(job, pass, room, team_for(job, pass, block));
}

constexpr int LEG_MOMENTS = 3 * QUANTUM_LEG_OPS, MOST_GATHERERS = 1024;

/* Sums the moments of a row's tiles, in as many slices as the block has threads for, and takes them
 * on to the gradients. A block is one part of the weight sums. */
template <typename real>
__global__ void __launch_bounds__(MOST_GATHERERS)
    gather_kernel(const __grid_constant__ quantum_job job, int leg_number, int tile_bits) {
    __shared__ double shares[MOST_GATHERERS];
    __shared__ real moments[LEG_MOMENTS], slopes[QUANTUM_LEG_SLOPES];
    const quantum_leg leg = PART(job, legs)[leg_number];
    if (leg.input_uses + leg.weight_uses == 0)
        return;
    int values = 3 * leg.ops, value = (int)threadIdx.x % values, slice = (int)threadIdx.x / values;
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
            moments[PART(job, ops)[leg.first_op + value / 3].first_turn * 3 + value % 3] =
                (real)total;
        }
        __syncthreads();
        auto moment = [&](int turn, const quantum_op &, int axis) {
            return moments[turn * 3 + axis];
        };
        fill_slopes(job, leg, {row, 0}, moment, slopes);
        __syncthreads();
        gather_slopes(job, leg, {row, 0}, slopes);
    }
}

int64_t blocks_in(const quantum_job *job, const quantum_pass *pass) {
    return ik_ceil_div(job->rows << pass->tile_bits, 1 << quantum_block_row_bits(pass->bits));
}

template <typename Kernel, typename... More>
ik_status launch(const ik_queue *queue, const char *doing, Kernel kernel, const quantum_job *job,
                 const quantum_pass *pass, bool undoes, int64_t grid, More... more) {
    layout room(*pass, ik_dtype_size(job->dtype), undoes, job->carried ? job->carried->bytes : 0);
    quantum_job own = *job;
    if (job->carried)
        own.program = program_in_shared(job->carried, room.program);
    return ik_cuda_launch(queue, doing, kernel, (unsigned)grid, 1U << block_bits(pass->bits),
                          room.end, own, *pass, room, more..., parcel(job->carried, 0));
}

} // namespace

bool quantum_cuda_can_carry(const ik_gpu_properties *gpu, const quantum_job *job,
                            const quantum_pass *pass, size_t bytes) {
    constexpr unsigned STATIC_BYTES = 4096;
    if (bytes > PARCEL_BYTES)
        return false;
    layout room(*pass, ik_dtype_size(job->dtype), job->is_backward, bytes);
    return room.end + STATIC_BYTES <= (unsigned)gpu->max_shared_bytes;
}

ik_status quantum_cuda_apply(const ik_queue *queue, const quantum_job *job,
                             const quantum_pass *pass) {
    return launch(queue, "applying a circuit's gates", FOR_DTYPE(job, apply_kernel), job, pass,
                  false, blocks_in(job, pass));
}

ik_status quantum_cuda_undo(const ik_queue *queue, const quantum_job *job,
                            const quantum_pass *pass) {
    bool is_whole = pass->bits == job->bits;
    int64_t blocks = blocks_in(job, pass);
    IK_TRY(launch(queue, "undoing a circuit's gates", FOR_DTYPE(job, undo_kernel), job, pass, true,
                  is_whole ? job->parts : blocks, blocks));
    if (is_whole)
        return IK_OK;
    unsigned gatherers = pass->tile_bits < 6 ? LEG_MOMENTS : MOST_GATHERERS;
    return ik_cuda_launch(queue, "differentiating a circuit's gates", FOR_DTYPE(job, gather_kernel),
                          (unsigned)job->parts, gatherers, 0, *job, pass->first_leg,
                          pass->tile_bits);
}
