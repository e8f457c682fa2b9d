/* A section's tables, which a block works out together: from angles to each op's quaternion, and
 * from the ops' moments to the angles' gradients. */
#ifndef IK_QUANTUM_RUN_CUDA_ANGLES_CUH
#define IK_QUANTUM_RUN_CUDA_ANGLES_CUH

#include "quantum/run/cuda/inline_program.cuh"

template <typename real> struct alignas(16) quaternion { real parts[4]; };

/* A block's 2^bits rows. Those past the job's last repeat it. */
struct block_rows {
    int64_t first;
    int bits;
};

/* Calls visit(rotation, op, row) for each of the section's rotations, with the threads sharing them
 * out. */
template <typename Visit>
IN_KERNEL void for_each_rotation(const quantum_job &job, const quantum_section &section,
                                 block_rows rows, Visit visit) {
    const quantum_op *ops = PART(job, ops) + section.first_op;
    int row_rotations = section.row_ops << rows.bits,
        rotations = row_rotations + section.ops - section.row_ops;
#pragma unroll 1
    for (int rotation = (int)threadIdx.x; rotation < rotations; rotation += (int)blockDim.x) {
        int rank = rotation < row_rotations ? rotation >> rows.bits
                                            : rotation - row_rotations + section.row_ops;
        const quantum_op op = ops[ops[rank].by_rotation];
        visit(rotation, op, ik_min(rows.first + rotation - op.first_rotation, job.rows - 1));
    }
}

template <typename real>
IN_KERNEL void read_factor(const quantum_job &job, const quantum_factor &factor, int64_t row,
                           real f[4]) {
    real cosine = 0, sine = 0;
    bool is_constant = factor.source == IK_QUANTUM_CONSTANT;
    if (!is_constant)
        factor_sincos(&job, &factor, row, &cosine, &sine);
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
IN_KERNEL void fill_rotations(const quantum_job &job, const quantum_section &section,
                              block_rows rows, unsigned tile, quaternion<real> *rotations) {
    for_each_rotation(job, section, rows, [&](int rotation, const quantum_op &op, int64_t row) {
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
        rotations[rotation] = q;
    });
}

/* moment(rotation, op, axis) gives the moments. Those of a shared rotation are summed over the
 * rows. */
template <typename real, typename Moment>
IN_KERNEL void fill_grads(const quantum_job &job, const quantum_section &section, block_rows rows,
                          Moment moment, real *grads) {
    for_each_rotation(job, section, rows, [&](int rotation, const quantum_op &op, int64_t row) {
        if (!op.has_gradient)
            return;
        real m[3] = {moment(rotation, op, 0), moment(rotation, op, 1), moment(rotation, op, 2)},
             f[4];
        real *own = grads + op.first_grad + (rotation - op.first_rotation);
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

/* One thread adds all the gradients of an input or a weight, in order. Given `by_use`, a weight's
 * go there, at the number of its first use in the section. */
template <typename real>
IN_KERNEL void gather_grads(const quantum_job &job, const quantum_section &section, block_rows rows,
                            const real *grads, double *by_use = nullptr) {
    const quantum_use *uses = PART(job, uses) + section.first_use;
    int live_rows = (int)ik_min(1 << rows.bits, job.rows - rows.first);
    int inputs = job.grad_inputs.data ? section.input_uses << rows.bits : 0;
    int weights = job.grad_weights.data ? section.weight_uses : 0;
#pragma unroll 1
    for (int i = (int)threadIdx.x; i < inputs + weights; i += (int)blockDim.x) {
        bool is_input = i < inputs;
        int row = is_input ? i & ((1 << rows.bits) - 1) : 0;
        const quantum_use *use =
            uses + (is_input ? i >> rows.bits : section.input_uses + i - inputs);
        if (use->run == 0 || row >= live_rows)
            continue;
        double sum = 0;
#pragma unroll 1
        for (int k = 0; k < use->run; k++) {
            int copies = use[k].is_per_row && !is_input ? live_rows : 1;
#pragma unroll 4
            for (int copy = 0; copy < copies; copy++)
                sum += grads[use[k].grad + row + copy];
        }
        if (is_input)
            VIEW_AT(job.grad_inputs, rows.first + row, use->index) += (real)sum;
        else if (by_use)
            by_use[i - inputs] += sum;
        else
            own_weight_sums(job)[use->index] += sum;
    }
}

#endif
