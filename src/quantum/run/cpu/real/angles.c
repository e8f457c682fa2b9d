/* From angles to an op's quaternion, and from its moments to the angles' gradients. Lanes are
 * rows. What no input changes is worked out once a call. */
#include "quantum/run/cpu/real/common.h"

static real *shared_rotation(const quantum_job *job, int64_t number) {
    return (real *)job->rotations + 4 * number;
}

static void read_factor(const quantum_job *job, int number, const lane_rows *rows, vreal f[4]) {
    const quantum_factor *factor = &job->program.factors[number];
    if (factor->source != IK_QUANTUM_INPUT) {
        for (int part = 0; part < 4; part++)
            f[part] = vsplat(shared_rotation(job, number)[part]);
        return;
    }
    real cosines[LANES], sines[LANES], cosine = 0, sine = 0, previous = NAN;
    for (int lane = 0; lane < LANES; lane++) {
        /* Spare lanes repeat a row, and the shifted copies of a row share most angles. */
        real x = VIEW_AT(job->inputs, rows->row[lane], factor->index);
        if (x != previous)
            factor_sincos(job, factor, rows->row[lane], &cosine, &sine);
        previous = x;
        cosines[lane] = cosine, sines[lane] = sine;
    }
    f[1] = f[2] = f[3] = vsplat(0);
    f[0] = vload(cosines);
    f[factor->axis] = vload(sines);
}

static void compose_op(const quantum_job *job, const quantum_op *op, const lane_rows *rows,
                       vreal q[4]) {
    read_factor(job, op->first_factor, rows, q);
    for (int k = 1; k < op->factors; k++) {
        vreal f[4];
        read_factor(job, op->first_factor + k, rows, f);
        compose(q, f);
    }
}

ik_status IK_REAL_NAME(quantum_prepare)(const ik_queue *queue, const quantum_job *job) {
    (void)queue;
    for (int number = 0; job->rows && number < job->factors; number++) {
        const quantum_factor *factor = &job->program.factors[number];
        real *f = shared_rotation(job, number);
        for (int part = 0; part < 4; part++)
            f[part] = factor->source == IK_QUANTUM_CONSTANT
                          ? CONSTANT_PART(job->program.constants[factor->index], part)
                          : 0;
        if (factor->source == IK_QUANTUM_WEIGHT)
            factor_sincos(job, factor, 0, &f[0], &f[factor->axis]);
    }
    for (int number = 0; job->rows && number < job->ops; number++) {
        if (job->program.ops[number].is_per_row)
            continue;
        vreal q[4];
        compose_op(job, &job->program.ops[number], &(lane_rows){0}, q);
        for (int part = 0; part < 4; part++)
            shared_rotation(job, (int64_t)job->factors + number)[part] = q[part][0];
    }
    return IK_OK;
}

void IK_REAL_NAME(quantum_read_rotation)(const quantum_job *job, int op, const lane_rows *rows,
                                         vreal q[4]) {
    if (job->program.ops[op].is_per_row)
        compose_op(job, &job->program.ops[op], rows, q);
    else
        for (int part = 0; part < 4; part++)
            q[part] = vsplat(shared_rotation(job, (int64_t)job->factors + op)[part]);
}

static real sum_of_lanes(vreal values, int count) {
    values = vselect(lane_numbers() < count, values, vsplat(0));
    IK_UNROLL for (int half = LANES / 2; half; half /= 2) {
        values += vshuffle(values, lane_numbers() ^ half);
    }
    return values[0];
}

static void add_grad(const quantum_job *job, const quantum_factor *factor, const lane_rows *rows,
                     vreal moment) {
    if (factor->source == IK_QUANTUM_WEIGHT && job->grad_weights.data)
        job->weight_sums[factor->index] += factor->scale * sum_of_lanes(moment, rows->count);
    else if (factor->source == IK_QUANTUM_INPUT && job->grad_inputs.data)
        for (int lane = 0; lane < rows->count; lane++)
            VIEW_AT(job->grad_inputs, rows->row[lane], factor->index) +=
                (real)(factor->scale * moment[lane]);
}

void IK_REAL_NAME(quantum_add_grads)(const quantum_job *job, int op, const lane_rows *rows,
                                     const vreal moments[3]) {
    const quantum_op *given = &job->program.ops[op];
    vreal m[3] = {moments[0], moments[1], moments[2]}, f[4];
    for (int k = given->has_gradient ? given->factors - 1 : -1; k >= 0; k--) {
        const quantum_factor *factor = &job->program.factors[given->first_factor + k];
        if (factor->source != IK_QUANTUM_CONSTANT && !factor->is_bit)
            add_grad(job, factor, rows, m[factor->axis - QUANTUM_X]);
        if (k == 0)
            break;
        read_factor(job, given->first_factor + k, rows, f);
        unwind_moments(m, f);
    }
}
