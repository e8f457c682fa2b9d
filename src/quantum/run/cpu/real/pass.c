/* A pass of ops over tiles, with one tile in each lane: rows of a small circuit, or parts of one
 * large state. No op shuffles a vector, and no lane sees another.
 *
 * Floor for each pair of amplitudes and op: 16 FMAs forward; 32 to undo it on two states, and 12
 * more for its moments. A moment is summed over a tile's pairs in one fixed order.
 */
#include "quantum/run/cpu/real/walk.h"

typedef struct tile_group {
    const quantum_job *job;
    const quantum_pass *pass;
    int64_t first; /* lane 0's unit, which is row << tile_bits | tile */
    lane_rows rows;
    uint32_t tile[LANES];
    uint64_t base[LANES];
    uint64_t steps[QUANTUM_MAX_TILE_BITS + 1]; /* to the next place's index, by trailing ones */
} tile_group;

static tile_group group_at(const quantum_job *job, const quantum_pass *pass, int64_t number) {
    tile_group group = {.job = job, .pass = pass, .first = number * LANES};
    group.rows.count = (int)ik_min(LANES, (job->rows << pass->tile_bits) - group.first);
    for (int lane = 0; lane < LANES; lane++) {
        int64_t unit = group.first + ik_min(lane, group.rows.count - 1);
        group.rows.row[lane] = unit >> pass->tile_bits;
        group.tile[lane] = (uint32_t)(unit & ((int64_t)quantum_bit(pass->tile_bits) - 1));
        group.base[lane] = (uint64_t)group.rows.row[lane] << job->bits |
                           quantum_deposit(group.tile[lane], pass->tile_mask);
    }
    for (int bit = 0; bit < pass->bits; bit++)
        group.steps[bit] = pass->basis[bit] ^ (bit ? group.steps[bit - 1] : 0);
    return group;
}

/* ---- Between memory, where real and imaginary parts alternate, and a tile ---- */

enum { COMPLEX_BYTES = 2 * sizeof(real) };

/* Reads the first 2^width places. A lane whose tile lies past 2^filled gets zeros. */
static void load_tile(const tile_group *group, const char *state, int width, int filled,
                      amplitude *tile) {
    uint64_t base[LANES], offset = 0, in_row = quantum_bit(group->job->bits) - 1;
    vmask is_filled, evens = 2 * lane_numbers();
    for (int lane = 0; lane < LANES; lane++) {
        is_filled[lane] = -((group->base[lane] & in_row) >> filled == 0);
        base[lane] = group->base[lane] & (is_filled[lane] ? ~(uint64_t)0 : ~in_row);
    }
    for (unsigned place = 0; place < 1U << width; place++) {
        IK_UNROLL for (int lane = 0; lane < LANES; lane++) {
            memcpy((char *)&tile[place] + lane * COMPLEX_BYTES,
                   state + (base[lane] ^ offset) * COMPLEX_BYTES, COMPLEX_BYTES);
        }
        offset ^= group->steps[__builtin_ctz(place + 1)];
    }
    for (unsigned place = 0; place < 1U << width; place++) {
        amplitude mixed = tile[place];
        tile[place].re = (vreal)(is_filled & (vmask)vshuffle2(mixed.re, mixed.im, evens));
        tile[place].im = (vreal)(is_filled & (vmask)vshuffle2(mixed.re, mixed.im, evens + 1));
    }
}

/* Overwrites the tile. Spare lanes write what the last one does. */
static void store_tile(const tile_group *group, amplitude *tile, char *state) {
    unsigned places = 1U << group->pass->bits;
    vmask low = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES;
    for (unsigned place = 0; place < places; place++) {
        amplitude split = tile[place];
        tile[place].re = vshuffle2(split.re, split.im, low);
        tile[place].im = vshuffle2(split.re, split.im, low + LANES / 2);
    }
    uint64_t base[LANES], offset = 0;
    memcpy(base, group->base, sizeof base);
    for (unsigned place = 0; place < places; place++) {
        IK_UNROLL for (int lane = 0; lane < LANES; lane++) {
            memcpy(state + (base[lane] ^ offset) * COMPLEX_BYTES,
                   (char *)&tile[place] + lane * COMPLEX_BYTES, COMPLEX_BYTES);
        }
        offset ^= group->steps[__builtin_ctz(place + 1)];
    }
}

/* ---- One op ---- */

IK_INLINE void read_pair(const char *tile, size_t at, size_t other, vreal pair[4]) {
    const amplitude *a = (const amplitude *)(tile + at), *b = (const amplitude *)(tile + other);
    pair[0] = a->re, pair[1] = a->im, pair[2] = b->re, pair[3] = b->im;
}

IK_INLINE void write_pair(char *tile, size_t at, size_t other, const vreal pair[4]) {
    amplitude *a = (amplitude *)(tile + at), *b = (amplitude *)(tile + other);
    a->re = pair[0], a->im = pair[1], b->re = pair[2], b->im = pair[3];
}

static __attribute__((noinline)) void rotate(const walk *pairs, const vreal *rotation, char *tile) {
    const vreal q[4] = {rotation[0], rotation[1], rotation[2], rotation[3]};
    size_t at = pairs->first, flip = pairs->flip;
    for (unsigned i = 1, count = pairs->count; i <= count; i++) {
        vreal pair[4];
        read_pair(tile, at, at ^ flip, pair);
        rotate_pair(pair, q);
        write_pair(tile, at, at ^ flip, pair);
        at ^= pairs->steps[__builtin_ctz(i)];
    }
}

static __attribute__((noinline)) void rotate_both(const walk *pairs, const vreal *rotation,
                                                  char *psi, char *lambda, vreal *moments) {
    const vreal q[4] = {rotation[0], rotation[1], rotation[2], rotation[3]};
    vreal m[3] = {0};
    size_t at = pairs->first, flip = pairs->flip;
    for (unsigned i = 1, count = pairs->count; i <= count; i++) {
        vreal s[4], l[4];
        read_pair(psi, at, at ^ flip, s);
        read_pair(lambda, at, at ^ flip, l);
        add_moments(m, l, s);
        rotate_pair(s, q);
        write_pair(psi, at, at ^ flip, s);
        rotate_pair(l, q);
        write_pair(lambda, at, at ^ flip, l);
        at ^= pairs->steps[__builtin_ctz(i)];
    }
    memcpy(moments, m, sizeof m);
}

/* All ones in the lanes whose tile has odd parity under `mask`. */
static vmask odd_lanes(const tile_group *group, uint32_t mask) {
    vmask odd = {0};
    for (int lane = 0; mask && lane < LANES; lane++)
        odd[lane] = -quantum_parity(group->tile[lane] & mask);
    return odd;
}

/* Applies an op or, given `lambda`, undoes it and adds to its moments. */
IK_INLINE void run_op(const tile_group *group, int number, amplitude *psi, amplitude *lambda,
                      vreal moments[3]) {
    const quantum_op *op = &group->job->program.ops[number];
    vreal rotation[4];
    IK_REAL_NAME(quantum_read_rotation)(group->job, number, &group->rows, rotation);
    /* Where the tile's number flips the wire, 0 and 1 trade places: Y and Z change sign. */
    vreal sign = vselect(odd_lanes(group, op->tile_parity), vsplat(-1), vsplat(1));
    rotation[2] *= sign, rotation[3] *= sign;
    for (int part = 1; lambda && part < 4; part++)
        rotation[part] = -rotation[part];

    for (unsigned pattern = 0; pattern < 1U << op->controls; pattern++) {
        vmask is_on = ~(vmask){0};
        for (int k = 0; k < op->controls; k++)
            is_on &= odd_lanes(group, op->tile_control[k]) ^ -(real_bits)(pattern >> k & 1);
        walk pairs;
        if (!vless_bits(vsplat(0), vselect(is_on, vsplat(1), vsplat(0))) ||
            !plan_walk(op, pattern, &pairs))
            continue;
        vreal q[4], m[3];
        for (int part = 0; part < 4; part++)
            q[part] = vselect(is_on, rotation[part], vsplat(part == 0));
        if (lambda && op->has_gradient) {
            rotate_both(&pairs, q, (char *)psi, (char *)lambda, m);
            for (int axis = 0; axis < 3; axis++)
                moments[axis] += vselect(is_on, axis ? sign * m[axis] : m[axis], vsplat(0));
            continue;
        }
        rotate(&pairs, q, (char *)psi);
        if (lambda)
            rotate(&pairs, q, (char *)lambda);
    }
}

/* ---- The kernels ---- */

typedef struct pass_call {
    const quantum_job *job;
    const quantum_pass *pass;
    int first_op, ops;
    size_t tile_bytes;
} pass_call;

/* The two tiles are out of step by this many places, so that they do not share cache sets. */
enum { STAGGER = 37 };

static size_t padded_places(int bits) {
    return (size_t)ik_max(QUANTUM_HELD, 1 << bits);
}

size_t IK_REAL_NAME(quantum_tile_bytes)(int bits, int dtype, bool is_backward) {
    (void)dtype;
    size_t one_row = (size_t)ik_ceil_div(1 << bits, LANES);
    return ((padded_places(bits) + one_row) * (1 + is_backward) + is_backward * STAGGER) *
           sizeof(amplitude);
}

static pass_call call_for(const quantum_job *job, const quantum_pass *pass, bool is_backward) {
    const quantum_section *first = job->program.sections + pass->first_section,
                          *last = first + pass->sections - 1;
    return (pass_call){job, pass, first->first_op, last->first_op + last->ops - first->first_op,
                       IK_REAL_NAME(quantum_tile_bytes)(pass->bits, 0, is_backward)};
}

static int64_t groups_in(const pass_call *call) {
    return ik_ceil_div(call->job->rows << call->pass->tile_bits, LANES);
}

static void clear_from(amplitude *tile, size_t place, int bits) {
    memset(tile + place, 0, (padded_places(bits) - place) * sizeof *tile);
}

/* Whether the rows fill so few lanes that it pays to take them one by one. */
static bool has_few_rows(const tile_group *group) {
    int bits = group->job->bits;
    return group->pass->bits == bits && bits >= 5 && 3 * group->rows.count <= LANES;
}

static void apply_group(void *context, int64_t number, int thread) {
    const pass_call *call = context;
    const quantum_job *job = call->job;
    const quantum_pass *pass = call->pass;
    tile_group group = group_at(job, pass, number);
    amplitude *psi = (amplitude *)(job->tiles + thread * call->tile_bytes);
    clear_from(psi, (size_t)1 << pass->filled_width, pass->bits);
    if (pass->starts) {
        psi[0] = (amplitude){0};
        for (int lane = 0; lane < LANES; lane++)
            psi[0].re[lane] = group.tile[lane] == 0;
    } else {
        load_tile(&group, job->state, pass->filled_width, pass->filled, psi);
    }
    if (has_few_rows(&group))
        IK_REAL_NAME(quantum_run_rows)
    (job, &group.rows, psi, NULL, psi + padded_places(pass->bits));
    for (int op = 0; !has_few_rows(&group) && op < call->ops; op++)
        run_op(&group, call->first_op + op, psi, NULL, NULL);
    if (pass->bits == job->bits && !job->is_backward)
        IK_REAL_NAME(quantum_observe)(job, &group.rows, psi);
    if (job->state)
        store_tile(&group, psi, job->state);
}

static void undo_group(void *context, int64_t number, int thread) {
    const pass_call *call = context;
    const quantum_job *job = call->job;
    const quantum_pass *pass = call->pass;
    bool is_single_tile = pass->bits == job->bits, has_adjoint = !is_single_tile || job->readouts;
    tile_group group = group_at(job, pass, number);
    amplitude *psi = (amplitude *)(job->tiles + thread * call->tile_bytes);
    amplitude *lambda = psi + padded_places(pass->bits) + STAGGER;
    clear_from(psi, (size_t)1 << pass->bits, pass->bits);
    clear_from(lambda, (size_t)has_adjoint << pass->bits, pass->bits);
    load_tile(&group, job->state, pass->bits, job->bits, psi);
    if (has_adjoint)
        load_tile(&group, job->adjoint, pass->bits, job->bits, lambda);
    if (is_single_tile)
        IK_REAL_NAME(quantum_seed_single_tile)(job, &group.rows, psi, lambda);
    if (has_few_rows(&group))
        IK_REAL_NAME(quantum_run_rows)
    (job, &group.rows, psi, lambda, lambda + padded_places(pass->bits));
    for (int op = call->ops - 1; !has_few_rows(&group) && op >= 0; op--) {
        vreal moments[3] = {0};
        run_op(&group, call->first_op + op, psi, lambda, moments);
        if (is_single_tile)
            IK_REAL_NAME(quantum_add_grads)(job, call->first_op + op, &group.rows, moments);
        for (int lane = 0; !is_single_tile && lane < group.rows.count; lane++)
            for (int axis = 0; axis < 3; axis++)
                job->partials[((group.first + lane) * call->ops + op) * 3 + axis] =
                    moments[axis][lane];
    }
    if (pass->starts)
        return;
    store_tile(&group, psi, job->state);
    store_tile(&group, lambda, job->adjoint);
}

/* Sums the moments of each row's tiles in order, and takes them on to the gradients. */
static void gather_tiles(const pass_call *call, int64_t first_row) {
    const quantum_job *job = call->job;
    int values = 3 * call->ops;
    lane_rows rows = {.count = (int)ik_min(LANES, job->rows - first_row)};
    vreal moments[3 * QUANTUM_SECTION_OPS];
    memset(moments, 0, (size_t)values * sizeof *moments);
    for (int lane = 0; lane < LANES; lane++)
        rows.row[lane] = first_row + ik_min(lane, rows.count - 1);
    for (int lane = 0; lane < rows.count; lane++) {
        const double *partials = job->partials + (rows.row[lane] * values << call->pass->tile_bits);
        double sums[3 * QUANTUM_SECTION_OPS] = {0};
        for (int64_t tile = 0; tile < (int64_t)quantum_bit(call->pass->tile_bits); tile++)
            for (int i = 0; i < values; i++)
                sums[i] += partials[tile * values + i];
        for (int i = 0; i < values; i++)
            moments[i][lane] = (real)sums[i];
    }
    for (int64_t op = 0; op < call->ops; op++)
        IK_REAL_NAME(quantum_add_grads)
    (job, call->first_op + (int)op, &rows, moments + 3 * op);
}

/* Every group adds to the same weight sums, so they go in order. */
static void undo_single_tile(pass_call *call) {
    const quantum_job *job = call->job;
    for (int64_t row = 0; row < job->rows; row++)
        for (int64_t column = 0; column < job->grad_inputs.columns; column++)
            VIEW_AT(job->grad_inputs, row, column) = 0;
    if (job->is_first && job->weight_sums)
        memset(job->weight_sums, 0,
               (size_t)(job->parts * job->grad_weights.columns) * sizeof(double));
    for (int64_t group = 0; group < groups_in(call); group++)
        undo_group(call, group, 0);
}

ik_status IK_REAL_NAME(quantum_apply)(const ik_queue *queue, const quantum_job *job,
                                      const quantum_pass *pass) {
    pass_call call = call_for(job, pass, false);
    return ik_parallel_for(queue->threads, NULL, groups_in(&call), apply_group, &call);
}

ik_status IK_REAL_NAME(quantum_undo)(const ik_queue *queue, const quantum_job *job,
                                     const quantum_pass *pass) {
    pass_call call = call_for(job, pass, true);
    if (pass->bits == job->bits) {
        undo_single_tile(&call);
        return IK_OK;
    }
    IK_TRY(ik_parallel_for(queue->threads, NULL, groups_in(&call), undo_group, &call));
    for (int64_t row = 0; row < job->rows; row += LANES)
        gather_tiles(&call, row);
    return IK_OK;
}
