/* A leg's tables, which a block works out together: from angles to each op's quaternion, and from
 * the ops' moments to the angles' gradients. */
#ifndef IK_QUANTUM_CUDA_TURNS_CUH
#define IK_QUANTUM_CUDA_TURNS_CUH

#include "quantum/run/cuda/parcel.cuh"

template <typename real> struct alignas(16) quaternion { real parts[4]; };

/* A block's 2^bits rows. Those past the job's last repeat it. */
struct block_rows {
    int64_t first;
    int bits;
};

/* Calls visit(turn, op, row) for each of the leg's turns, with the threads sharing them out. */
template <typename Visit>
IN_KERNEL void for_each_turn(const quantum_job &job, const quantum_leg &leg, block_rows rows,
                             Visit visit) {
    const quantum_op *ops = PART(job, ops) + leg.first_op;
    int row_turns = leg.row_ops << rows.bits, turns = row_turns + leg.ops - leg.row_ops;
#pragma unroll 1
    for (int turn = (int)threadIdx.x; turn < turns; turn += (int)blockDim.x) {
        int rank = turn < row_turns ? turn >> rows.bits : turn - row_turns + leg.row_ops;
        const quantum_op op = ops[ops[rank].by_turn];
        visit(turn, op, ik_min(rows.first + turn - op.first_turn, job.rows - 1));
    }
}

template <typename real>
IN_KERNEL void read_factor(const quantum_job &job, const quantum_factor &factor, int64_t row,
                           real f[4]) {
    real cosine = 0, sine = 0;
    bool is_constant = factor.source == IK_QUANTUM_CONSTANT;
    if (!is_constant)
        factor_turn(&job, &factor, row, &cosine, &sine);
#pragma unroll
    for (int part = 0; part < 4; part++) {
        real varying = part == 0 ? cosine : part == factor.axis ? sine : 0;
        f[part] = is_constant ? CONSTANT_PART(PART(job, constants)[factor.index], part) : varying;
    }
}

/* Where the tile's number flips the wire, 0 and 1 trade places: Y and Z change sign. */
template <typename real>
IN_KERNEL real as_in_tile(unsigned tile, const quantum_op &op, int axis, real value) {
    return axis == QUANTUM_X ? value : negated_if(__popc(tile & op.tile_parity), value);
}

template <typename real>
IN_KERNEL void fill_turns(const quantum_job &job, const quantum_leg &leg, block_rows rows,
                          unsigned tile, quaternion<real> *turns) {
    for_each_turn(job, leg, rows, [&](int turn, const quantum_op &op, int64_t row) {
        quaternion<real> q = {{1}};
#pragma unroll 1
        for (int k = 0; k < op.factors; k++) {
            real f[4];
            read_factor(job, quantum_factor(PART(job, factors)[op.first_factor + k]), row, f);
            compose(q.parts, f);
        }
#pragma unroll
        for (int axis = QUANTUM_X; axis <= QUANTUM_Z; axis++)
            q.parts[axis] = as_in_tile(tile, op, axis, q.parts[axis]);
        turns[turn] = q;
    });
}

/* moment(turn, op, axis) gives the moments. Those of a shared turn are summed over the rows. */
template <typename real, typename Moment>
IN_KERNEL void fill_slopes(const quantum_job &job, const quantum_leg &leg, block_rows rows,
                           Moment moment, real *slopes) {
    for_each_turn(job, leg, rows, [&](int turn, const quantum_op &op, int64_t row) {
        if (!op.has_gradient)
            return;
        real m[3] = {moment(turn, op, 0), moment(turn, op, 1), moment(turn, op, 2)}, f[4];
        real *own = slopes + op.first_slope + (turn - op.first_turn);
#pragma unroll 1
        for (int k = op.factors - 1;; k--) {
            quantum_factor factor = PART(job, factors)[op.first_factor + k];
            real along = factor.axis == QUANTUM_X ? m[0] : factor.axis == QUANTUM_Y ? m[1] : m[2];
            own[op.is_per_row ? k << rows.bits : k] = (real)(factor.scale * along);
            if (k == 0)
                break;
            read_factor(job, factor, row, f);
            unwind_moments(m, f);
        }
    });
}

IN_KERNEL double *own_weight_sums(const quantum_job &job) {
    return job.weight_sums + blockIdx.x * job.grad_weights.columns;
}

/* One thread adds all the slopes of an input or a weight, in order. */
template <typename real>
IN_KERNEL void gather_slopes(const quantum_job &job, const quantum_leg &leg, block_rows rows,
                             const real *slopes) {
    const quantum_use *uses = PART(job, uses) + leg.first_use;
    int live_rows = (int)ik_min(1 << rows.bits, job.rows - rows.first);
    int inputs = job.grad_inputs.data ? leg.input_uses << rows.bits : 0;
    int weights = job.grad_weights.data ? leg.weight_uses : 0;
#pragma unroll 1
    for (int i = (int)threadIdx.x; i < inputs + weights; i += (int)blockDim.x) {
        bool is_input = i < inputs;
        int row = is_input ? i & ((1 << rows.bits) - 1) : 0;
        const quantum_use *use = uses + (is_input ? i >> rows.bits : leg.input_uses + i - inputs);
        if (use->run == 0 || row >= live_rows)
            continue;
        double sum = 0;
#pragma unroll 1
        for (int k = 0; k < use->run; k++) {
            int copies = use[k].is_per_row && !is_input ? live_rows : 1;
#pragma unroll 4
            for (int copy = 0; copy < copies; copy++)
                sum += slopes[use[k].slope + row + copy];
        }
        if (is_input)
            VIEW_AT(job.grad_inputs, rows.first + row, use->index) += (real)sum;
        else
            own_weight_sums(job)[use->index] += sum;
    }
}

#endif
