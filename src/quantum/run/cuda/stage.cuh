/* One stage: each thread reads 16 amplitudes, applies up to four ops to them, and writes them back.
 *
 * Floor for each pair of amplitudes and op: 16 FMAs forward, and 44 backward. A thread sums its
 * pairs' moments in order; then come shuffles, and then the group's warps in order.
 */
#ifndef IK_QUANTUM_RUN_CUDA_STAGE_CUH
#define IK_QUANTUM_RUN_CUDA_STAGE_CUH

#include "quantum/run/cuda/tile.cuh"

IN_KERNEL unsigned rotation_of(const thread_group &group, unsigned descriptor) {
    return (descriptor & QUANTUM_ROTATION_MASK) +
           (descriptor & QUANTUM_IS_PER_ROW ? group.number : 0);
}

/* The place of a thread's amplitude 0, and above it that place's parity for each op. */
IN_KERNEL unsigned first_place(const thread_group &group, const quantum_stage &stage) {
    const unsigned *twos = (const unsigned *)stage.thread_basis;
    unsigned halves = 0;
#pragma unroll
    for (int i = 0; i < BLOCK_BITS / 2; i++)
        halves ^= twos[i] & ((group.rank >> 2 * i & 1) * 0xFFFFU |
                             (group.rank >> (2 * i + 1) & 1) * 0xFFFF0000U);
    return halves ^ halves >> 16;
}

/* Calls visit(k, offset) with the bytes from the block's first tile to each held amplitude. The
 * flips are read anew each time, because the offsets would not stay in registers. */
template <typename real, typename Visit>
IN_KERNEL void for_each_held(const thread_group &group, const quantum_stage &stage, unsigned first,
                             Visit visit) {
    uint64_t flips = *(const volatile uint64_t *)stage.flips;
    unsigned scale = (unsigned)sizeof(amplitude<real>) << group.spacing;
    unsigned offset = group.origin * (unsigned)sizeof(amplitude<real>) +
                      first % (1U << QUANTUM_MAX_TILE_BITS) * scale;
#pragma unroll
    for (int step = 0; step < HELD; step++) {
        if (step > 0)
            offset ^= (uint16_t)(flips >> 16 * gray_bit(step)) * scale;
        visit(step ^ step >> 1, offset);
    }
}

/* Op j of a stage, as one thread sees it. Where the wire is 1 in a pair's first amplitude, Y and Z
 * change sign, in the quaternion and in the moments. */
template <typename real> struct held_op {
    unsigned descriptor, is_odd;
    real q[4];

    __device__ held_op(const shared_layout &shared, const thread_group &group, unsigned given,
                       unsigned first, int j, bool undoes)
        : descriptor(given), is_odd(first >> (QUANTUM_MAX_TILE_BITS + j)) {
        quaternion<real> rotation =
            in_shared<quaternion<real>>(shared.rotations)[rotation_of(group, descriptor)];
        q[0] = rotation.parts[0], q[1] = undoes ? -rotation.parts[1] : rotation.parts[1];
        q[2] = negated_if(is_odd ^ undoes, rotation.parts[2]);
        q[3] = negated_if(is_odd ^ undoes, rotation.parts[3]);
    }

    __device__ quaternion<real> negated(unsigned bit) const {
        return {{q[0], q[1], negated_if(bit, q[2]), negated_if(bit, q[3])}};
    }
};

/* For an op that is not uniform, a bit for each pair that exists and that the controls let through,
 * and for each whose wire differs from amplitude 0's. */
struct nonuniform_pairs {
    unsigned reached, odd;

    __device__ nonuniform_pairs(const quantum_pass &pass, const thread_group &group,
                                const quantum_op &op, unsigned first) {
        odd = op.held_parity;
        reached = (1U << (1 << ik_min(pass.bits, HELD_BITS))) - 1;
#pragma unroll
        for (int i = 0; i < QUANTUM_MAX_CONTROLS; i++) {
            unsigned is_on =
                __popc((first & op.control[i]) ^ (group.tile & op.tile_control[i])) & 1;
            reached &= i < op.controls ? op.held_control[i] ^ -is_on : ~0U;
        }
    }
};

/* Calls visit(k, partner) for the pairs that differ in bit j. */
template <typename Visit> IN_KERNEL void for_each_pair(int j, Visit visit) {
#pragma unroll
    for (int k = 0; k < HELD; k++)
        if (!(k >> j & 1))
            visit(k, k | 1 << j);
}

template <typename real>
IN_KERNEL void rotate(amplitude<real> &a, amplitude<real> &b, const real q[4]) {
    real pair[4] = {a.re, a.im, b.re, b.im};
    rotate_pair(pair, q);
    a = {pair[0], pair[1]}, b = {pair[2], pair[3]};
}

template <typename real>
IN_KERNEL void add_pair(real m[3], const amplitude<real> *lambda, const amplitude<real> *psi, int k,
                        int partner) {
    const real l[4] = {lambda[k].re, lambda[k].im, lambda[partner].re, lambda[partner].im};
    const real s[4] = {psi[k].re, psi[k].im, psi[partner].re, psi[partner].im};
    add_moments(m, l, s);
}

/* A warp is idle while all its amplitudes are still zero. */
IN_KERNEL bool is_busy(const thread_group &group, const quantum_stage &stage) {
    return (group.rank & ~(WARP - 1U)) < stage.busy;
}

template <typename real>
IN_KERNEL void apply_stage(const quantum_job &job, const quantum_pass &pass,
                           const shared_layout &shared, const thread_group &group,
                           const quantum_stage &stage) {
    if (!is_busy(group, stage))
        return;
    const unsigned first = first_place(group, stage);
    amplitude<real> psi[HELD];
    for_each_held<real>(group, stage, first,
                        [&](int k, unsigned at) { psi[k] = *in_shared<amplitude<real>>(at); });
#pragma unroll
    for (int j = 0; j < HELD_BITS; j++) {
        if (!(stage.descriptors[j] & QUANTUM_IS_PRESENT))
            break;
        const held_op<real> op(shared, group, stage.descriptors[j], first, j, false);
        if (op.descriptor & QUANTUM_IS_UNIFORM) {
            for_each_pair(j, [&](int k, int partner) { rotate(psi[k], psi[partner], op.q); });
            continue;
        }
        const nonuniform_pairs pairs(pass, group, PART(job, ops)[stage.first_op + j], first);
        for_each_pair(j, [&](int k, int partner) {
            if (pairs.reached >> k & 1)
                rotate(psi[k], psi[partner], op.negated(pairs.odd >> k).parts);
        });
    }
    for_each_held<real>(group, stage, first,
                        [&](int k, unsigned at) { *in_shared<amplitude<real>>(at) = psi[k]; });
}

/* A rotation's moments have a partial sum for each warp of the block, or just one if the rotation
 * belongs to one row, whose group fits in a warp. */
IN_KERNEL bool has_one_share(const thread_group &group, bool is_per_row) {
    return is_per_row && group.bits <= WARP_BITS;
}

template <typename real>
IN_KERNEL real *moment_shares(const shared_layout &shared, unsigned rotation) {
    return in_shared<real>(shared.moments) + rotation * (blockDim.x / WARP * 3);
}

template <typename real>
IN_KERNEL real sum_of_shares(const shared_layout &shared, const thread_group &group, int rotation,
                             const quantum_op &op, int axis) {
    const real *shares = moment_shares<real>(shared, rotation) + axis;
    real total = shares[0];
#pragma unroll 1
    for (unsigned warp = 1; warp < (has_one_share(group, op.is_per_row) ? 1 : blockDim.x / WARP);
         warp++)
        total += shares[3 * warp];
    return total;
}

/* Sums over groups of 2^bits lanes, with bits from 2 to 5. A group's first three get X, Y and Z. */
template <typename real> IN_KERNEL real sum_moments(const real m[3], int bits) {
    bool is_y = threadIdx.x & 1, is_z = threadIdx.x & 2;
    real xy = (is_y ? m[1] : m[0]) + from_lane_across(is_y ? m[0] : m[1], 1);
    real z = m[2] + from_lane_across(m[2], 1);
    real own = (is_z ? z : xy) + from_lane_across(is_z ? xy : z, 2);
#pragma unroll
    for (int step = 2; step < WARP_BITS; step++) {
        real other = from_lane_across(own, 1 << step);
        own += step < bits ? other : 0;
    }
    return own;
}

template <typename real>
IN_KERNEL void share_moments(const shared_layout &shared, const thread_group &group,
                             unsigned descriptor, real m[3]) {
    bool is_own = has_one_share(group, descriptor & QUANTUM_IS_PER_ROW);
    real *share = moment_shares<real>(shared, rotation_of(group, descriptor));
    if (!is_own) {
        real total = sum_moments(m, WARP_BITS);
        if (threadIdx.x % WARP < 3)
            share[threadIdx.x / WARP * 3 + threadIdx.x % WARP] = total;
    } else if (group.bits >= 2) {
        real total = sum_moments(m, group.bits);
        if (group.rank < 3)
            share[group.rank] = total;
    } else {
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            real total = group.bits ? m[axis] + from_lane_across(m[axis], 1) : m[axis];
            if (group.rank == 0)
                share[axis] = total;
        }
    }
}

template <typename real>
IN_KERNEL void undo_uniform(const held_op<real> &op, int j, amplitude<real> psi[HELD],
                            amplitude<real> lambda[HELD], real m[3]) {
    if (op.descriptor & QUANTUM_HAS_GRADIENT)
        for_each_pair(j, [&](int k, int partner) { add_pair(m, lambda, psi, k, partner); });
    for_each_pair(j, [&](int k, int partner) {
        rotate(psi[k], psi[partner], op.q);
        rotate(lambda[k], lambda[partner], op.q);
    });
}

template <typename real>
IN_KERNEL void undo_nonuniform(const held_op<real> &op, int j, nonuniform_pairs pairs,
                               amplitude<real> psi[HELD], amplitude<real> lambda[HELD], real m[3]) {
    for_each_pair(j, [&](int k, int partner) {
        if (!(pairs.reached >> k & 1))
            return;
        real own[3] = {m[0], 0, 0}, sign = negated_if(pairs.odd >> k, (real)1);
        add_pair(own, lambda, psi, k, partner);
        m[0] = own[0], m[1] = fma(sign, own[1], m[1]), m[2] = fma(sign, own[2], m[2]);
        const quaternion<real> q = op.negated(pairs.odd >> k);
        rotate(psi[k], psi[partner], q.parts);
        rotate(lambda[k], lambda[partner], q.parts);
    });
}

/* Zeroes an idle warp's share of the moments. Only groups of several warps have idle ones. */
template <typename real>
IN_KERNEL void clear_moment_shares(const shared_layout &shared, const quantum_stage &stage) {
    unsigned lane = threadIdx.x % WARP;
    if ((int)lane < 3 * stage.ops)
        moment_shares<real>(shared, stage.descriptors[lane / 3] &
                                        QUANTUM_ROTATION_MASK)[threadIdx.x / WARP * 3 + lane % 3] =
            0;
}

template <typename real>
IN_KERNEL void undo_stage(const quantum_job &job, const quantum_pass &pass,
                          const shared_layout &shared, const thread_group &group,
                          const quantum_stage &stage) {
    if (!is_busy(group, stage)) {
        clear_moment_shares<real>(shared, stage);
        return;
    }
    const unsigned first = first_place(group, stage);
    amplitude<real> psi[HELD], lambda[HELD];
    for_each_held<real>(group, stage, first, [&](int k, unsigned at) {
        psi[k] = *in_shared<amplitude<real>>(at);
        lambda[k] = *in_shared<amplitude<real>>(shared.adjoint + at);
    });
#pragma unroll
    for (int j = HELD_BITS - 1; j >= 0; j--) {
        if (!(stage.descriptors[j] & QUANTUM_IS_PRESENT))
            continue;
        const held_op<real> op(shared, group, stage.descriptors[j], first, j, true);
        real m[3] = {};
        if (op.descriptor & QUANTUM_IS_UNIFORM)
            undo_uniform(op, j, psi, lambda, m);
        else
            undo_nonuniform(
                op, j, nonuniform_pairs(pass, group, PART(job, ops)[stage.first_op + j], first),
                psi, lambda, m);
        m[1] = negated_if(op.is_odd, m[1]), m[2] = negated_if(op.is_odd, m[2]);
        share_moments(shared, group, op.descriptor, m);
    }
    for_each_held<real>(group, stage, first, [&](int k, unsigned at) {
        *in_shared<amplitude<real>>(at) = psi[k];
        *in_shared<amplitude<real>>(shared.adjoint + at) = lambda[k];
    });
}

#endif
