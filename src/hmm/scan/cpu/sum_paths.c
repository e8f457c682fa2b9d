/* The forward or backward recursion over a run of steps.
 *
 * Floor per step: K^2 FMAs and K exponentials. With few states, the latency of one step's chain.
 * The exponentials of a tile are taken first, with a step in each lane; the recursion then has a
 * state in each lane. A sum takes the even and the odd states apart, ascending, and adds the two.
 */
#include "hmm/scan/cpu/vectors.h"

enum { PREFETCHED_ROWS = 8 };

typedef struct scan {
    const hmm_job *job;
    const hmm_direction *way;
    vreal *weights, *next, *row, *columns;
    double *spare, *likelihoods; /* [TILE, pitch]: the emissions over each step's largest */
    wide_row conditioned, predicted;
    const char *ahead; /* the emissions a tile further on, to prefetch */
    int64_t row_bytes, vector_bytes;
    double shifts[TILE]; /* each step's largest log emission, or NaN */
    double exponent;     /* of the powers of two taken out */
} scan;

/* A step that is bad or impossible gets likelihoods of 1, and its shift spoils the total. */
static void exponentiate(scan *self, ik_view logs) {
    const int states = self->job->states, pitch = self->job->pitch;
    for (int first = 0; first < logs.rows; first += LANES) {
        vload_columns(self->columns, 1, rows_from(logs, first));
        vreal top = vsplat(-INFINITY);
        vmask is_valid = top < INFINITY;
        for (int state = 0; state < states; state++) {
            top = vmax(top, self->columns[state]);
            is_valid &= self->columns[state] < INFINITY;
        }
        const vmask is_used = is_valid & (top > -INFINITY);
        for (int state = 0; state < states; state++)
            self->columns[state] =
                vexp2((vreal)(is_used & (vmask)((self->columns[state] - top) * M_LOG2E)));
        vstore(self->shifts + first, vselect(is_valid, top, vsplat(NAN)));
        vstore_columns((ik_view){self->likelihoods + first * pitch, LANES, states, pitch, 1},
                       self->columns, 1);
    }
}

IK_INLINE void multiply_columns(const double *row, int states, const vreal *matrix, int stride,
                                const int width, vreal *out) {
    vreal even[4] = {0}, odd[4] = {0};
    int i = 0;
    for (; i + 1 < states; i += 2, matrix += 2 * stride) {
        IK_UNROLL
        for (int v = 0; v < width; v++) {
            even[v] = vfma(vsplat(row[i]), matrix[v], even[v]);
            odd[v] = vfma(vsplat(row[i + 1]), matrix[stride + v], odd[v]);
        }
    }
    IK_UNROLL
    for (int v = 0; v < width; v++)
        out[v] = (i < states ? vfma(vsplat(row[i]), matrix[v], even[v]) : even[v]) + odd[v];
}

/* Takes up to `count` steps in plain arithmetic, and returns how many could be trusted. */
IK_INLINE int plain_steps(scan *self, const int vectors, int step, int count, int sign,
                          double *kept) {
    const int states = self->job->states, stride = self->job->pitch / LANES;
    const vreal *matrix = (vreal *)self->way->plain, *least = (vreal *)self->way->least;
    const vreal *likelihoods = (vreal *)self->likelihoods;
    vreal one[2] = {self->weights[0]}, *row = self->row; /* so that one vector stays in registers */
    vreal *weights = vectors == 1 ? one : self->weights,
          *next = vectors == 1 ? one + 1 : self->next;
    int done = 0;
    for (; done < count; done++, step += sign) {
        for (int v = 0; v < vectors; v++) {
            row[v] = vmax(vsplat(0), weights[v]) * likelihoods[step * stride + v];
            __builtin_prefetch(self->ahead + step * self->row_bytes + v * self->vector_bytes);
            if (kept) {
                __builtin_prefetch(kept + (step + sign * PREFETCHED_ROWS) * states + v * LANES, 1);
                vstore_first(kept + step * states + v * LANES, row[v], states - v * LANES);
            }
        }
        int v = 0;
        for (; v + 4 <= vectors; v += 4)
            multiply_columns((double *)row, states, matrix + v, stride, 4, next + v);
        for (; v + 2 <= vectors; v += 2)
            multiply_columns((double *)row, states, matrix + v, stride, 2, next + v);
        if (v < vectors)
            multiply_columns((double *)row, states, matrix + v, stride, 1, next + v);

        vreal top = next[0];
        unsigned is_lost = 0;
        for (v = 0; v < vectors; v++) {
            top = vmax(top, next[v]);
            is_lost |= vless_bits(next[v], least[v]);
        }
        if (is_lost)
            break;
        if (vless_bits(vsplat(HMM_RESCALE_ABOVE), top) ||
            !vless_bits(vsplat(HMM_RESCALE_BELOW), top)) {
            const double exponent = hmm_split(largest_lane(top)).exponent;
            if (exponent == -INFINITY)
                break;
            self->exponent += exponent;
            for (v = 0; v < vectors; v++)
                next[v] *= hmm_power(-exponent);
        }
        for (v = 0; v < vectors; v++)
            weights[v] = next[v];
    }
    self->weights[0] = weights[0];
    return done;
}

/* Takes the largest exponent out. With no path left, the scan goes on from equal weights. */
static void take_out(scan *self, wide_row row, double largest) {
    self->exponent += largest;
    for (int v = 0; v < vectors_of(self->job); v++)
        row.exponents[v] -= largest;
    for (int state = 0; largest == -INFINITY && state < vectors_of(self->job) * LANES; state++) {
        ((double *)row.mantissas)[state] = 1;
        ((double *)row.exponents)[state] = state < self->job->states ? 0 : -INFINITY;
    }
}

static void condition_wide(scan *self, const double *logs, double shift, double *kept) {
    const int states = self->job->states, vectors = vectors_of(self->job);
    const wide_row row = self->conditioned;
    vreal top = vsplat(-INFINITY);
    for (int v = 0; v < vectors; v++) {
        /* Lanes past the states have no weight, and must not gain an infinite one. */
        const vreal shifted = vload_first(logs + v * LANES, states - v * LANES) - shift;
        const vreal bits = isfinite(shift) ? vmin(vsplat(0), shifted) * M_LOG2E : vsplat(0);
        const vreal whole = -vfloor(-bits);
        const vwide weight = vunpack(self->weights[v]);
        row.mantissas[v] = weight.mantissa * vexp2(vmax(bits - whole, vsplat(-1)));
        row.exponents[v] = weight.exponent + whole;
        top = vmax(top, row.exponents[v]);
    }
    take_out(self, row, largest_lane(top));
    for (int v = 0; kept && v < vectors; v++)
        vstore_first(kept + v * LANES, vpack(row.mantissas[v], row.exponents[v]),
                     states - v * LANES);
}

/* Returns whether some weight is still too small for plain arithmetic. */
static bool predict_wide(scan *self) {
    const wide_row row = self->predicted;
    take_out(self, row, multiply_wide(self->job, self->way, self->conditioned, row));
    unsigned is_small = 0;
    for (int v = 0; v < vectors_of(self->job); v++) {
        self->weights[v] = vpack(row.mantissas[v], row.exponents[v]);
        is_small |= vless_bits(self->weights[v], vload(self->way->least + v * LANES));
    }
    return is_small;
}

static double log_of_sum(const scan *self) {
    vreal sum = vsplat(0);
    for (int v = 0; v < vectors_of(self->job); v++)
        sum = vfma(self->conditioned.mantissas[v], vpower(self->conditioned.exponents[v]), sum);
    return log(sum_lanes(sum));
}

/* Takes a tile's steps. `is_wide` is whether the next step should skip plain arithmetic. */
static void run_tile(scan *self, ik_view logs, int sign, double *kept, bool is_last,
                     bool *is_wide) {
    const int count = (int)logs.rows, vectors = vectors_of(self->job);
    const int first = sign > 0 ? 0 : count - 1;
    for (int done = 0; done < count; done++) {
        const int from = first + sign * done, most = *is_wide ? 0 : count - is_last - done;
        done += vectors == 1 ? plain_steps(self, 1, from, most, sign, kept)
                             : plain_steps(self, vectors, from, most, sign, kept);
        if (done == count)
            break;
        const int step = first + sign * done;
        condition_wide(self, rows_from(logs, step).data, self->shifts[step],
                       kept ? kept + step * logs.columns : NULL);
        if (!is_last || done < count - 1)
            *is_wide = predict_wide(self);
    }
}

double IK_ISA_NAME(hmm_sum_paths)(const ik_queue *queue, const hmm_job *job, hmm_run run,
                                  double *weights, void *work) {
    const int64_t pitch = job->pitch;
    scan self = {job, &job->direction[run.direction], .weights = (vreal *)weights};
    self.next = take(&work, pitch);
    self.row = take(&work, pitch);
    self.columns = take(&work, LANES * pitch);
    self.spare = take(&work, TILE * pitch);
    self.likelihoods = take(&work, TILE * pitch);
    self.conditioned = take_wide_row(&work, job);
    self.predicted = take_wide_row(&work, job);
    for (int64_t step = 0; step < ik_min(run.count, TILE); step++)
        vstore(self.likelihoods + step * pitch + (vectors_of(job) - 1) * LANES, vsplat(0));

    const int64_t size = job->dtype == IK_FLOAT64 ? sizeof(double) : sizeof(float);
    self.row_bytes = size * job->emissions.row_stride;
    self.vector_bytes = size * job->emissions.column_stride * LANES;

    const unsigned mode = ik_flush_subnormals(IK_FLUSH_RESULTS);
    const int sign = run.direction == HMM_FORWARD ? 1 : -1;
    double *rows = run.is_kept ? self.way->rows : NULL, shift = 0;
    bool is_wide = false;
    for (int64_t done = 0; done < run.count; done += TILE) {
        const int64_t count = ik_min(TILE, run.count - done);
        const int64_t lowest = sign > 0 ? run.first + done : run.first - done - (count - 1);
        const ik_view logs = emission_rows(job, lowest, count, self.spare);
        exponentiate(&self, logs);
        self.ahead = (const char *)job->emissions.data + (lowest + sign * TILE) * self.row_bytes;
        double sum = 0;
        for (int step = 0; step < count; step++)
            sum += self.shifts[step];
        for (int step = 0; isnan(sum) && step < count; step++)
            if (isnan(self.shifts[step]))
                ik_report_bad_index(queue, lowest + step);
        shift += sum;
        run_tile(&self, logs, sign, rows ? rows + lowest * job->states : NULL,
                 run.is_last && done + count == run.count, &is_wide);
    }
    ik_restore_subnormals(mode);
    return shift + self.exponent * M_LN2 + (run.is_last ? log_of_sum(&self) : 0);
}
