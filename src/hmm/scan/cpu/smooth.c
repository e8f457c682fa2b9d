/* Posteriors and counts, from the forward row f of a step and the backward row b of the next:
 *   posterior_i = f_i (A b)_i / z,  count_ij = f_i A_ij b_j / z,  z = f . A b.
 *
 * Floor per step: 2 K^2 FMAs, as two matrix products for each tile of steps.
 * A posterior's sums ascend over the states within one lane, so its place in a tile is no matter.
 */
#include "hmm/scan/cpu/vectors.h"

enum { BLOCK_ROWS = 4, BLOCK_VECTORS = IK_VECTOR_REGISTERS / 8, CACHE_LINE = 64 / sizeof(double) };

/* out[rows, width] becomes, or gains, scalars[rows, depth] x vectors[depth, width]. */
typedef struct product {
    const double *scalars;
    const vreal *vectors;
    vreal *out;
    int scalar_stride, stride, rows, depth, width;
    bool adds;
    const double *ahead[2]; /* [rows, TILE] of memory that is prefetched meanwhile */
} product;

IK_INLINE void multiply_block(product p, int row, int column, const int width) {
    vreal sums[BLOCK_ROWS][BLOCK_VECTORS], *out = p.out + row * p.stride + column;
    IK_UNROLL
    for (int at = 0; at < BLOCK_ROWS * width; at++)
        sums[at / width][at % width] = p.adds ? out[at / width * p.stride + at % width] : vsplat(0);
    for (int64_t k = 0; k < p.depth; k++) {
        IK_UNROLL
        for (int r = 0; r < BLOCK_ROWS; r++) {
            const vreal scalar = vsplat(p.scalars[(int64_t)(row + r) * p.scalar_stride + k]);
            IK_UNROLL
            for (int v = 0; v < width; v++)
                sums[r][v] = vfma(scalar, p.vectors[k * p.stride + column + v], sums[r][v]);
        }
    }
    IK_UNROLL
    for (int at = 0; at < BLOCK_ROWS * width; at++)
        out[at / width * p.stride + at % width] = sums[at / width][at % width];
}

static void multiply(product p) {
    for (int row = 0; row < p.rows; row += BLOCK_ROWS) {
        for (int at = row * TILE; at < (row + BLOCK_ROWS) * TILE; at += CACHE_LINE) {
            __builtin_prefetch(p.ahead[0] + at);
            __builtin_prefetch(p.ahead[1] + at);
        }
        int column = 0;
        for (; column + BLOCK_VECTORS <= p.width; column += BLOCK_VECTORS)
            multiply_block(p, row, column, BLOCK_VECTORS);
        for (; column < p.width; column++)
            multiply_block(p, row, column, 1);
    }
}

typedef struct tile {
    const hmm_job *job;
    int64_t first;
    int count;
    vreal *forward, *backward, *products; /* [pitch, TILE] */
    double *following;                    /* [TILE, pitch]: b, or zeros after a sequence's end */
    double *spare;
    vreal *sums; /* of f_i b_j / z */
    wide_row f, b, predicted;
    double weights[TILE], is_last[TILE], normalisers[TILE];
} tile;

static void load_tile(tile *self, int64_t *sequence) {
    const hmm_job *job = self->job;
    const int states = job->states, vectors = vectors_of(job), pitch = job->pitch;
    for (int at = 0; at < self->count;) {
        while (job->offsets[*sequence + 1] <= self->first + at)
            ++*sequence;
        const double weight = hmm_sequence_weight(job, *sequence);
        const int64_t last = job->offsets[*sequence + 1] - 1 - self->first;
        const double *b = job->direction[HMM_BACKWARD].rows + (self->first + 1) * states;
        for (const int64_t end = ik_min(self->count, last + 1); at < end; at++) {
            self->weights[at] = weight;
            self->is_last[at] = at == last;
            for (int v = 0; v < vectors; v++)
                vstore(self->following + at * pitch + v * LANES,
                       at == last ? vsplat(0)
                                  : vmax(vsplat(0), vload_first(b + at * states + v * LANES,
                                                                states - v * LANES)));
        }
    }
    const ik_view f = ik_view_row_major(job->direction[HMM_FORWARD].rows + self->first * states,
                                        job->steps - self->first, states);
    const ik_view b = {self->following, self->count, states, pitch, 1};
    for (int v = 0; v * LANES < self->count; v++) {
        vload_columns(self->forward + v, TILE_VECTORS, rows_from(f, v * LANES));
        vload_columns(self->backward + v, TILE_VECTORS, rows_from(b, v * LANES));
    }
}

/* Leaves the posteriors in `products` and f / z in `forward`: zeros where z is too small. */
static void normalise(tile *self, int v) {
    vreal *f = self->forward + v, *products = self->products + v, z = vsplat(0);
    const vreal is_last = vload(self->is_last + v * LANES);
    const int end = self->job->states * TILE_VECTORS;
    for (int at = 0; at < end; at += TILE_VECTORS) {
        f[at] = vmax(vsplat(0), f[at]);
        products[at] = f[at] * (products[at] + is_last);
        z += products[at];
    }
    vstore(self->normalisers + v * LANES, z);
    const vreal weight = vload(self->weights + v * LANES);
    const vreal factor = vselect(z < HMM_LEAST_NORMALISER, 0 * weight, weight / z);
    for (int at = 0; at < end; at += TILE_VECTORS) {
        f[at] *= factor;
        products[at] *= factor;
    }
}

static void unpack_row(const hmm_job *job, int direction, int64_t step, wide_row to) {
    const double *from = job->direction[direction].rows + step * job->states;
    for (int v = 0; v < vectors_of(job); v++) {
        const vwide wide = vunpack(vload_first(from + v * LANES, job->states - v * LANES));
        to.mantissas[v] = wide.mantissa;
        to.exponents[v] = wide.exponent;
    }
}

static void count_wide(const tile *self, double factor, double largest, double *partial) {
    const hmm_job *job = self->job;
    const hmm_direction *way = &job->direction[HMM_FORWARD];
    const double *mantissas = (double *)self->f.mantissas, *exponents = (double *)self->f.exponents;
    for (int v = 0; v < vectors_of(job); v++) {
        const int column = v * LANES;
        for (int i = way->first[column]; i < way->end[column]; i++) {
            const int at = i * job->pitch + column;
            const vreal exponent =
                exponents[i] + (self->b.exponents[v] + vload(way->exponents + at)) - largest;
            const vreal mantissa = factor * mantissas[i] * self->b.mantissas[v];
            vstore(partial + at, vfma(mantissa * vload(way->mantissas + at), vpower(exponent),
                                      vload(partial + at)));
        }
    }
}

/* For a step at which the past and the future favour different states. */
static void smooth_wide(tile *self, int at, double *partial) {
    const hmm_job *job = self->job;
    const wide_row terms = self->predicted;
    unpack_row(job, HMM_FORWARD, self->first + at, self->f);
    unpack_row(job, HMM_BACKWARD, self->first + at + 1, self->b);
    multiply_wide(job, &job->direction[HMM_BACKWARD], self->b, terms);
    vreal top = vsplat(-INFINITY), z = vsplat(0);
    for (int v = 0; v < vectors_of(job); v++) {
        terms.exponents[v] += self->f.exponents[v];
        top = vmax(top, terms.exponents[v]);
    }
    const double largest = largest_lane(top);
    if (largest == -INFINITY)
        return;
    for (int v = 0; v < vectors_of(job); v++) {
        terms.mantissas[v] *= self->f.mantissas[v] * vpower(terms.exponents[v] - largest);
        z += terms.mantissas[v];
    }
    const double factor = self->weights[at] / sum_lanes(z);
    for (int state = 0; state < job->states; state++)
        ((double *)self->products)[state * TILE + at] = factor * ((double *)terms.mantissas)[state];
    if (partial)
        count_wide(self, factor, largest, partial);
}

static void store_posteriors(const tile *self) {
    const hmm_job *job = self->job;
    const int states = job->states;
    ik_view out = job->posteriors, to = ik_view_row_major(self->spare, self->count, states);
    out.rows = self->first + self->count;
    if (job->dtype == IK_FLOAT64)
        to = rows_from(out, self->first);
    for (int v = 0; v * LANES < self->count; v++)
        vstore_columns(rows_from(to, v * LANES), self->products + v, TILE_VECTORS);
    if (job->dtype == IK_FLOAT64)
        return;
    float *narrow = (float *)out.data + self->first * out.row_stride;
    if (out.column_stride == 1 && out.row_stride == states) {
        for (int at = 0; at < self->count * states; at++)
            narrow[at] = (float)self->spare[at];
        return;
    }
    for (int at = 0; at < self->count; at++)
        for (int state = 0; state < states; state++)
            narrow[ik_view_offset(out, at, state)] = (float)self->spare[at * states + state];
}

void IK_ISA_NAME(hmm_smooth)(const hmm_job *job, int64_t first, int64_t end, double *partial,
                             void *work) {
    const int states = job->states, pitch = job->pitch;
    const int64_t area = (int64_t)TILE * pitch, square = (int64_t)pitch * pitch;
    const double *matrix = job->direction[HMM_FORWARD].plain;
    tile self = {.job = job};
    self.forward = memset(take(&work, area), 0, (size_t)area * sizeof(double));
    self.backward = take(&work, area);
    self.products = take(&work, area);
    self.following = take(&work, area);
    self.spare = take(&work, area);
    self.f = take_wide_row(&work, job);
    self.b = take_wide_row(&work, job);
    self.predicted = take_wide_row(&work, job);
    if (partial) {
        self.sums = memset(work, 0, (size_t)square * sizeof(double));
        memset(partial, 0, (size_t)square * sizeof(double));
    }
    const unsigned mode = ik_flush_subnormals(IK_FLUSH_RESULTS);
    int64_t sequence = hmm_sequence_of(job, first);
    for (self.first = first; self.first < end; self.first += TILE) {
        self.count = (int)ik_min(TILE, end - self.first);
        const int vectors = (self.count + LANES - 1) / LANES;
        const int64_t next = (self.first + TILE) * states;
        const double *f = job->direction[HMM_FORWARD].rows + next;
        const double *b = job->direction[HMM_BACKWARD].rows + next + states;
        const double *out = job->dtype == IK_FLOAT64 ? (double *)job->posteriors.data + next : f;
        load_tile(&self, &sequence);
        multiply((product){matrix,
                           self.backward,
                           self.products,
                           pitch,
                           TILE_VECTORS,
                           states,
                           states,
                           vectors,
                           false,
                           {f, b}});
        for (int v = 0; v < vectors; v++)
            normalise(&self, v);
        for (int at = 0; at < self.count; at++)
            if (self.normalisers[at] < HMM_LEAST_NORMALISER && self.weights[at] != 0)
                smooth_wide(&self, at, partial);
        store_posteriors(&self);
        if (partial)
            multiply((product){(double *)self.forward,
                               (vreal *)self.following,
                               self.sums,
                               TILE,
                               pitch / LANES,
                               states,
                               self.count,
                               vectors_of(job),
                               true,
                               {out, b}});
    }
    for (int64_t at = 0; partial && at < square; at++)
        partial[at] += matrix[at] * ((double *)self.sums)[at];
    ik_restore_subnormals(mode);
}
