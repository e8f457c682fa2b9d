/* A pass of ops over tiles in shared memory. A team of threads owns a tile: a whole row of a small
 * circuit, or a part of a large state. It sweeps the tile once for each op.
 *
 * Floor for each pair of amplitudes and op: 16 FMAs forward and 44 backward, and one trip through
 * memory for each pass. A thread sums its pairs' moments in order; then come shuffles, and then
 * the team's warps in order. The team's size depends on the tile's alone.
 */
#include "quantum/cuda/common.cuh"

namespace {

constexpr int LEAST_BLOCK = 128, AT_ONCE = 8; /* places that a thread moves together */

IK_INLINE int team_bits(int tile_bits) {
    return (int)ik_min(BLOCK_BITS, ik_max(0, tile_bits - 3));
}

/* Teams smaller than half a warp get padding, so that neighbours start in different banks. */
IK_INLINE int tile_pitch(int tile_bits) {
    return (1 << tile_bits) + (team_bits(tile_bits) < 4 ? 1 << team_bits(tile_bits) : 0);
}

struct team {
    int bits;
    unsigned member, tile;
    int64_t unit, row; /* a unit is row << tile_bits | tile */
    bool is_live;      /* spare teams repeat the last unit, and write nothing */
    uint64_t first;    /* the index of place number `member` */

    __device__ team(const quantum_job &job, const quantum_pass &pass) {
        bits = team_bits(pass.bits);
        member = threadIdx.x & ((1U << bits) - 1);
        int64_t units = job.rows << pass.tile_bits;
        is_live = thread_number() >> bits < units;
        unit = ik_min(thread_number() >> bits, units - 1);
        row = unit >> pass.tile_bits;
        tile = (unsigned)(unit - (row << pass.tile_bits));
        first = quantum_deposit(tile, pass.tile_mask) ^ quantum_combine(pass.basis, member);
    }

    __device__ void wait() const {
        if (bits > WARP_BITS)
            __syncthreads();
        else
            __syncwarp();
    }

    /* The index of place member + (step << bits), for step < 16. Unused basis vectors are 0. */
    __device__ uint64_t index(const quantum_pass &pass, int step) const {
        uint64_t index = first;
#pragma unroll
        for (int k = 0; k < QUANTUM_MAX_TILE_BITS - BLOCK_BITS; k++)
            index ^= step >> k & 1 ? pass.basis[bits + k] : 0;
        return index;
    }
};

/* Memory from index 2^filled on stands for zeros. A NULL `state` is |0>. */
template <typename real>
IN_KERNEL void load_tile(const team &us, const quantum_pass &pass, const amplitude<real> *state,
                         int filled, amplitude<real> *tile) {
    int steps = 1 << (pass.bits - us.bits);
    for (int start = 0; start < steps; start += AT_ONCE) {
        amplitude<real> values[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++) {
            uint64_t index = us.index(pass, start + k);
            values[k] = {(real)(index == 0), 0};
            if (k < steps && state && index >> filled == 0)
                values[k] = state[index];
        }
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++)
            if (k < steps)
                tile[us.member + ((start + k) << us.bits)] = values[k];
    }
}

template <typename real>
IN_KERNEL void store_tile(const team &us, const quantum_pass &pass, const amplitude<real> *tile,
                          amplitude<real> *state) {
    int steps = us.is_live ? 1 << (pass.bits - us.bits) : 0;
#pragma unroll 4
    for (int step = 0; step < steps; step++)
        state[us.index(pass, step)] = tile[us.member + (step << us.bits)];
}

/* An op as one team sees it. It is read an op ahead, to hide the wait. */
template <typename real> struct team_op {
    quantum_op op;
    real q[4];

    __device__ team_op(const quantum_job &job, const quantum_pass &pass, const team &us,
                       int number) {
        op = job.program.ops[pass.first_op + number];
#pragma unroll
        for (int part = 0; part < 4; part++)
            q[part] = ((const real *)job.turns)[(number * 4 + part) * job.pitch + us.row];
    }
};

/* Calls visit(place, partner, sign) for this thread's pairs that the controls let through. The
 * sign is -1 where `place` is the one in which the wire is 1: Y and Z then change sign. */
template <typename real, typename Visit>
IN_KERNEL void for_each_pair(const team &us, const quantum_op &op, Visit visit) {
    constexpr unsigned PER_BANK_ROW = 128 / sizeof(amplitude<real>);
    unsigned high = ~0U << op.pivot, flip = op.flip;
    /* A low pivot would leave half the banks idle, so every other run starts from the partner. */
    unsigned swap_bit = flip < PER_BANK_ROW ? PER_BANK_ROW / 2 : 0;
    unsigned tile_parity = __popc(us.tile & op.tile_parity);
    unsigned tile_controls[] = {(unsigned)__popc(us.tile & op.tile_control[0]),
                                op.controls < 2 ? 1U : __popc(us.tile & op.tile_control[1])};
#pragma unroll 2
    for (unsigned pair = us.member; pair < 1U << (op.width - 1); pair += 1U << us.bits) {
        unsigned place = (pair + (pair & high)) ^ (pair & swap_bit ? flip : 0);
        if (op.controls && !((__popc(place & op.control[0]) ^ tile_controls[0]) &
                             (__popc(place & op.control[1]) ^ tile_controls[1]) & 1))
            continue;
        visit(place, place ^ flip, (__popc(place & op.parity) ^ tile_parity) & 1 ? (real)-1 : 1);
    }
}

template <typename real>
IN_KERNEL void read_pair(const amplitude<real> *tile, unsigned place, unsigned partner,
                         real pair[4]) {
    amplitude<real> a = tile[place], b = tile[partner];
    pair[0] = a.re, pair[1] = a.im, pair[2] = b.re, pair[3] = b.im;
}

template <typename real>
IN_KERNEL void rotate_into(amplitude<real> *tile, unsigned place, unsigned partner, real pair[4],
                           const real q[4]) {
    rotate_pair(pair, q);
    tile[place] = {pair[0], pair[1]};
    tile[partner] = {pair[2], pair[3]};
}

template <typename real> IN_KERNEL amplitude<real> *shared_tiles() {
    extern __shared__ __align__(16) unsigned char shared_bytes[];
    return (amplitude<real> *)shared_bytes;
}

template <typename real>
__global__ void __launch_bounds__(BLOCK) apply_kernel(const __grid_constant__ quantum_job job,
                                                      const __grid_constant__ quantum_pass pass) {
    const team us(job, pass);
    amplitude<real> *psi = shared_tiles<real>() + (threadIdx.x >> us.bits) * tile_pitch(pass.bits);
    amplitude<real> *state = (amplitude<real> *)job.state + (us.row << job.bits);
    /* A spare team must not read what the live one may be writing. */
    load_tile<real>(us, pass, pass.starts || !us.is_live ? nullptr : state, pass.filled, psi);
    us.wait();
    if (pass.ops > 0) {
        team_op<real> next(job, pass, us, 0);
        for (int number = 0; number < pass.ops; number++) {
            const team_op<real> now = next;
            next = team_op<real>(job, pass, us, (int)ik_min(number + 1, pass.ops - 1));
            for_each_pair<real>(us, now.op, [&](unsigned place, unsigned partner, real sign) {
                real pair[4], q[4] = {now.q[0], now.q[1], sign * now.q[2], sign * now.q[3]};
                read_pair(psi, place, partner, pair);
                rotate_into(psi, place, partner, pair, q);
            });
            us.wait();
        }
    }
    store_tile(us, pass, psi, state);
}

/* Ends with the team in step. `shares` alternates between ops, so one wait serves both. */
template <typename real>
IN_KERNEL void write_moments(const team &us, real m[3], real (*shares)[3], double *out,
                             int64_t stride) {
    int warp = (int)threadIdx.x >> WARP_BITS;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        m[axis] = sum_in_warp(m[axis], us.bits);
        if (us.bits > WARP_BITS && us.member % WARP == 0)
            shares[warp][axis] = m[axis];
        else if (us.member == 0 && us.is_live)
            out[axis * stride] = m[axis];
    }
    us.wait();
    if (us.bits > WARP_BITS && us.member < 3 && us.is_live) {
        real total = 0;
        for (int i = 0; i < 1 << (us.bits - WARP_BITS); i++)
            total += shares[warp + i][us.member];
        out[us.member * stride] = total;
    }
}

template <typename real>
__global__ void __launch_bounds__(BLOCK)
    undo_kernel(const __grid_constant__ quantum_job job, const __grid_constant__ quantum_pass pass,
                double *moments) {
    __shared__ real shares[2][BLOCK / WARP][3];
    static_assert(sizeof shares + 16 <= QUANTUM_GPU_SPARE_BYTES);
    const team us(job, pass);
    amplitude<real> *psi = shared_tiles<real>() + (threadIdx.x >> us.bits) * tile_pitch(pass.bits);
    amplitude<real> *lambda = psi + (blockDim.x >> us.bits) * tile_pitch(pass.bits);
    amplitude<real> *state = (amplitude<real> *)job.state + (us.row << job.bits);
    amplitude<real> *adjoint = (amplitude<real> *)job.adjoint + (us.row << job.bits);
    load_tile<real>(us, pass, us.is_live ? state : nullptr, job.bits, psi);
    load_tile<real>(us, pass, us.is_live ? adjoint : nullptr, job.bits, lambda);
    us.wait();
    int64_t units = job.rows << pass.tile_bits;
    team_op<real> next(job, pass, us, pass.ops - 1);
    for (int number = pass.ops - 1; number >= 0; number--) {
        const team_op<real> now = next;
        next = team_op<real>(job, pass, us, (int)ik_max(number - 1, 0));
        real m[3] = {};
        for_each_pair<real>(us, now.op, [&](unsigned place, unsigned partner, real sign) {
            real s[4], l[4], q[4] = {now.q[0], -now.q[1], -sign * now.q[2], -sign * now.q[3]};
            read_pair(psi, place, partner, s);
            read_pair(lambda, place, partner, l);
            real own[3] = {m[0], 0, 0};
            add_moments(own, l, s);
            m[0] = own[0], m[1] = fma(sign, own[1], m[1]), m[2] = fma(sign, own[2], m[2]);
            rotate_into(psi, place, partner, s, q);
            rotate_into(lambda, place, partner, l, q);
        });
        write_moments(us, m, shares[number & 1], moments + units * 3 * number + us.unit, units);
    }
    if (pass.starts)
        return;
    store_tile(us, pass, psi, state);
    store_tile(us, pass, lambda, adjoint);
}

template <typename Kernel, typename... More>
ik_status launch(const ik_queue *queue, Kernel kernel, const quantum_job *job,
                 const quantum_pass *pass, int states, More... more) {
    int bits = team_bits(pass->bits), block = (int)ik_max(LEAST_BLOCK, 1 << bits);
    size_t item = job->dtype == IK_FLOAT32 ? sizeof(amplitude<float>) : sizeof(amplitude<double>);
    return ik_cuda_launch(queue, "applying a circuit's gates", kernel,
                          blocks_for(job->rows << (pass->tile_bits + bits), block), block,
                          item * states * (block >> bits) * tile_pitch(pass->bits), *job, *pass,
                          more...);
}

} // namespace

ik_status quantum_cuda_apply(const ik_queue *queue, const quantum_job *job,
                             const quantum_pass *pass) {
    return launch(queue, FOR_DTYPE(job, apply_kernel), job, pass, 1);
}

ik_status quantum_cuda_undo(const ik_queue *queue, const quantum_job *job, const quantum_pass *pass,
                            double *moments) {
    return pass->ops ? launch(queue, FOR_DTYPE(job, undo_kernel), job, pass, 2, moments) : IK_OK;
}
