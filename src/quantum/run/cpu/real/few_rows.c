/* Single-tile states one at a time, with neighbouring places in a vector's lanes.
 *
 * Each amplitude gets the operations that rotate_pair would give it, and the moments of an input
 * are summed in the walk's order. So a row has the bits that it has in a full batch. */
#include "quantum/run/cpu/real/walk.h"

typedef struct row_op {
    const quantum_op *op;
    vreal q[2][4], sign[2]; /* by the parity of a vector's number; negated where the wire is 1 */
    vmask controls[QUANTUM_MAX_CONTROLS], partners;
} row_op;

static vmask lanes_odd_under(unsigned mask) {
    vmask odd = {0};
    for (int bit = 1; bit < LANES; bit *= 2)
        odd ^= (lane_numbers() & (real_bits)(mask & bit)) != 0;
    return odd;
}

static void read_op(const quantum_job *job, int number, const lane_rows *row, bool undoes,
                    row_op *own) {
    vreal q[4];
    IK_REAL_NAME(quantum_read_rotation)(job, number, row, q);
    own->op = &job->program.ops[number];
    own->partners = lane_numbers() ^ (real_bits)(own->op->flip % LANES);
    own->sign[0] = vselect(lanes_odd_under(own->op->parity), vsplat(-1), vsplat(1));
    own->sign[1] = -own->sign[0];
    for (int odd = 0; odd < 2; odd++)
        for (int part = 0; part < 4; part++)
            own->q[odd][part] =
                (part && undoes ? -q[part] : q[part]) * (part < 2 ? vsplat(1) : own->sign[odd]);
    for (int k = 0; k < own->op->controls; k++)
        own->controls[k] = lanes_odd_under(own->op->control[k]);
}

IK_INLINE amplitude partners_in(const row_op *own, amplitude vector) {
    return (amplitude){vshuffle(vector.re, own->partners), vshuffle(vector.im, own->partners)};
}

IK_INLINE amplitude rotated(const vreal q[4], amplitude a, amplitude b) {
    return (amplitude){ADD(q[0], a.re, ADD(q[3], a.im, SUB(q[2], b.re, q[1] * b.im))),
                       ADD(q[0], a.im, SUB(q[3], a.re, SUB(q[2], b.im, -q[1] * b.re)))};
}

/* Rotates vector number `at` of a state, given its partners. With `lambda`, adds to the moments. */
IK_INLINE void rotate_vector(const row_op *own, unsigned at, amplitude *state, amplitude partners,
                             const amplitude *lambda, vreal m[3], bool has_controls) {
    int odd = quantum_parity(at * LANES & own->op->parity);
    amplitude before = state[at], after = rotated(own->q[odd], before, partners);
    amplitude l = lambda ? lambda[at] : before;
    for (int k = 0; has_controls && k < own->op->controls; k++) {
        vmask is_on =
            own->controls[k] ^ -(real_bits)quantum_parity(at * LANES & own->op->control[k]);
        after =
            (amplitude){vselect(is_on, after.re, before.re), vselect(is_on, after.im, before.im)};
        l = (amplitude){vselect(is_on, l.re, vsplat(0)), vselect(is_on, l.im, vsplat(0))};
    }
    state[at] = after;
    if (!lambda)
        return;
    m[0] += SUB(l.im, partners.re, l.re * partners.im);
    m[1] = SUB(own->sign[odd], ADD(l.im, partners.im, l.re * partners.re), m[1]);
    m[2] = ADD(own->sign[odd], SUB(l.im, before.re, l.re * before.im), m[2]);
}

IK_INLINE void sweep(const row_op *own, amplitude *state, const amplitude *lambda, vreal moments[3],
                     bool has_controls) {
    unsigned flip = own->op->flip / LANES, pivot = flip & -flip;
    unsigned count = (unsigned)ik_ceil_div(1 << own->op->width, LANES) >> (flip != 0);
    vreal m[3] = {0};
    for (unsigned i = 0; i < count; i++) {
        unsigned at = i + (i & -pivot);
        amplitude of_other = partners_in(own, state[at]);
        rotate_vector(own, at, state, partners_in(own, state[at ^ flip]), lambda, m, has_controls);
        if (flip)
            rotate_vector(own, at ^ flip, state, of_other, lambda, m, has_controls);
    }
    for (int axis = 0; lambda && axis < 3; axis++) {
        IK_UNROLL for (int half = LANES / 2; half; half /= 2) {
            m[axis] += vshuffle(m[axis], lane_numbers() ^ half);
        }
        moments[axis] = m[axis];
    }
}

static void rotate_row(const row_op *own, amplitude *state, const amplitude *lambda,
                       vreal moments[3]) {
    if (own->op->controls)
        sweep(own, state, lambda, moments, true);
    else if (lambda)
        sweep(own, state, lambda, moments, false);
    else
        sweep(own, state, NULL, moments, false);
}

IK_INLINE void splat_pair(const amplitude *state, size_t at, size_t other, vreal pair[4]) {
    pair[0] = vsplat(state[at / LANES].re[at % LANES]),
    pair[1] = vsplat(state[at / LANES].im[at % LANES]);
    pair[2] = vsplat(state[other / LANES].re[other % LANES]),
    pair[3] = vsplat(state[other / LANES].im[other % LANES]);
}

static void walk_moments(const quantum_op *op, const amplitude *psi, const amplitude *lambda,
                         vreal moments[3]) {
    walk pairs;
    if (!plan_walk(op, (1U << op->controls) - 1, &pairs))
        return;
    vreal m[3] = {0};
    for (unsigned i = 1, at = pairs.first; i <= pairs.count;
         at ^= pairs.steps[__builtin_ctz(i++)]) {
        vreal s[4], l[4];
        splat_pair(psi, at / sizeof *psi, (at ^ pairs.flip) / sizeof *psi, s);
        splat_pair(lambda, at / sizeof *psi, (at ^ pairs.flip) / sizeof *psi, l);
        add_moments(m, l, s);
    }
    memcpy(moments, m, sizeof m);
}

static void undo_op(const quantum_job *job, int number, const lane_rows *row, amplitude *psi,
                    amplitude *lambda) {
    row_op own;
    vreal moments[3] = {0};
    read_op(job, number, row, true, &own);
    bool is_walked = own.op->is_per_row && own.op->has_gradient && job->grad_inputs.data;
    if (is_walked)
        walk_moments(own.op, psi, lambda, moments);
    rotate_row(&own, psi, own.op->has_gradient && !is_walked ? lambda : NULL, moments);
    rotate_row(&own, lambda, NULL, NULL);
    IK_REAL_NAME(quantum_add_grads)(job, number, row, moments);
}

static void take_lane(const amplitude *tile, int lane, int bits, amplitude *row) {
    for (unsigned place = 0; place < 1U << bits; place++) {
        row[place / LANES].re[place % LANES] = tile[place].re[lane];
        row[place / LANES].im[place % LANES] = tile[place].im[lane];
    }
}

/* The last row also fills the spare lanes. */
static void give_lane(const amplitude *row, const lane_rows *rows, int lane, int bits,
                      amplitude *tile) {
    vmask is_own = lane + 1 < rows->count ? lane_numbers() == lane : lane_numbers() >= lane;
    for (unsigned place = 0; place < 1U << bits; place++) {
        tile[place].re =
            vselect(is_own, vsplat(row[place / LANES].re[place % LANES]), tile[place].re);
        tile[place].im =
            vselect(is_own, vsplat(row[place / LANES].im[place % LANES]), tile[place].im);
    }
}

void IK_REAL_NAME(quantum_run_rows)(const quantum_job *job, const lane_rows *rows, amplitude *psi,
                                    amplitude *lambda, amplitude *scratch) {
    amplitude *adjoint = scratch + (1 << job->bits) / LANES;
    for (int lane = 0; lane < rows->count; lane++) {
        lane_rows row = {.count = 1};
        for (int i = 0; i < LANES; i++)
            row.row[i] = rows->row[lane];
        take_lane(psi, lane, job->bits, scratch);
        if (lambda)
            take_lane(lambda, lane, job->bits, adjoint);
        for (int number = 0; number < job->ops; number++) {
            row_op own;
            if (lambda) {
                undo_op(job, job->ops - 1 - number, &row, scratch, adjoint);
                continue;
            }
            read_op(job, number, &row, false, &own);
            rotate_row(&own, scratch, NULL, NULL);
        }
        /* Going backward, only the embedded amplitudes are read again. */
        give_lane(scratch, rows, lane, lambda ? job->amplitude_bits : job->bits, psi);
        if (lambda)
            give_lane(adjoint, rows, lane, job->amplitude_bits, lambda);
    }
}
