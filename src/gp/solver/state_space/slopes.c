/* The likelihood's derivatives, by carrying the filter's own along with it. The information is
 * that of each innovation given the rows before, whose expectation is Fisher's. */
#include "gp/solver/state_space/kalman.h"
#include "runtime/threads.h"

enum { MOST_PARAMETERS = IK_GP_MAX_FACTORS + MOST_STATES + 1, STEPS_AT_ONCE = 128 };

/* The state's mean and covariance, or their derivatives by one parameter. */
typedef struct moments {
    double mean[MOST_STATES], covariance[MOST_STATES * MOST_STATES];
} moments;

IK_INLINE void move_moments(const ik_gp_process *process, const term_step *steps, moments *state,
                            int only) {
    for (int t = 0; t < terms_of(process, only); t++) {
        ik_gp_process_term term = term_of(process, t, only);
        move_term(term, steps[t].transition, false, state->mean, 1);
        move_term_both_sides(term, steps[t].transition, false, state->covariance,
                             states_of(process, only));
    }
}

/* By the logarithm of its length scale, a term's A changes by span (I - shift) A. `moved` has had
 * the transition, and no noise yet. */
IK_INLINE void add_lengthscale_change(ik_gp_process_term term, const term_step *step,
                                      const moments *moved, moments *change, int states) {
    const double *entry = step->transition.entry;
    for (int i = 0; i < term.order; i++) {
        int row = term.first + i;
        bool last = i == term.order - 1;
        change->mean[row] += step->span * (moved->mean[row] - (last ? 0 : moved->mean[row + 1]));
        for (int j = 0; j < states; j++) {
            const double *own = &moved->covariance[row * states + j];
            double part = step->span * (*own - (last ? 0 : own[states]));
            change->covariance[row * states + j] += part;
            change->covariance[j * states + row] += part;
        }
        for (int j = 0; j < term.order; j++)
            change->covariance[row * states + term.first + j] -= step->span * density_of(term) *
                                                                 entry[term.order - 1 - i] *
                                                                 entry[term.order - 1 - j];
    }
}

typedef struct observation {
    const double *gain;
    double innovation, precision;
} observation;

/* Conditions a derivative, and returns those of the innovation and of its variance. */
IK_INLINE void condition_change(const ik_gp_process *process, observation seen, double of_noise,
                                moments *change, double *of_innovation, double *of_variance,
                                int only) {
    int states = states_of(process, only);
    double shared[MOST_STATES], rest[MOST_STATES];
    observe_rows(process, change->covariance, shared, states, only);
    *of_variance = observed(process, shared, only) + of_noise;
    *of_innovation = -observed(process, change->mean, only);
    for (int i = 0; i < states; i++) {
        rest[i] = shared[i] - seen.gain[i] * *of_variance;
        change->mean[i] +=
            rest[i] * seen.precision * seen.innovation + seen.gain[i] * *of_innovation;
        for (int j = 0; j <= i; j++)
            change->covariance[j * states + i] = change->covariance[i * states + j] -=
                rest[i] * seen.gain[j] + seen.gain[i] * shared[j];
    }
}

/* What the rows add up to. */
typedef struct totals {
    double squares, log_precision;
    double product; /* of precisions, whose logarithm is yet to be added */
    double gradient[MOST_PARAMETERS], information[MOST_PARAMETERS * (MOST_PARAMETERS + 1) / 2];
} totals;

IK_INLINE void add_precision(totals *sums, double precision) {
    double product = sums->product * precision;
    if (product > 1e-200 && product < 1e200) {
        sums->product = product;
        return;
    }
    sums->log_precision += log(sums->product);
    sums->product = precision;
}

typedef struct filter {
    moments state, *changes;
    totals sums;
} filter;

/* Says whether the innovation has a variance. */
IK_INLINE bool take_row(const ik_gp_kalman *kalman, const term_step *steps, double value,
                        double noise, int count, filter *restrict f, int only) {
    const ik_gp_process *process = &kalman->process;
    int terms = terms_of(process, only), states = states_of(process, only);
    double gain[MOST_STATES], of_innovation[MOST_PARAMETERS], of_variance[MOST_PARAMETERS];
    move_moments(process, steps, &f->state, only);
    for (int k = 0; k < count; k++)
        move_moments(process, steps, &f->changes[k], only);
    for (int t = 0; t < terms; t++) {
        ik_gp_process_term term = term_of(process, t, only);
        if (term.lengthscale >= 0)
            add_lengthscale_change(term, &steps[t], &f->state,
                                   &f->changes[only ? 0 : term.lengthscale], states);
        add_noise(term, &steps[t], f->changes[count - 1 - terms + t].covariance, states);
        add_noise(term, &steps[t], f->state.covariance, states);
    }
    observation seen = {gain, value - observed(process, f->state.mean, only),
                        condition(process, noise, f->state.covariance, gain, only)};
    for (int j = 0; j < states; j++)
        f->state.mean[j] += gain[j] * seen.innovation;
    double scaled = seen.innovation * seen.precision;
    f->sums.squares += seen.innovation * scaled;
    add_precision(&f->sums, seen.precision);
    for (int k = 0; k < count; k++) {
        condition_change(process, seen, k == count - 1, &f->changes[k], &of_innovation[k],
                         &of_variance[k], only);
        f->sums.gradient[k] -=
            of_variance[k] * (seen.precision - scaled * scaled) / 2 + of_innovation[k] * scaled;
        of_variance[k] *= seen.precision;
        for (int j = 0; j <= k; j++)
            f->sums.information[k * (k + 1) / 2 + j] +=
                of_variance[k] * of_variance[j] / 2 +
                of_innovation[k] * of_innovation[j] * seen.precision;
    }
    return seen.precision > 0 && seen.precision < kalman->most_precise;
}

/* The steps of several rows are found together, so that their long chains overlap. */
IK_INLINE ik_status sweep(const ik_gp_system *system, const double *b, filter *f, int only) {
    const ik_gp_kalman *kalman = system->kalman;
    int terms = terms_of(&kalman->process, only), run = STEPS_AT_ONCE / terms;
    int count = only ? 3 : system->kernel.expression->parameter_count + 1;
    term_step steps[STEPS_AT_ONCE];
    for (int64_t first = 0; first < system->rows; first += run) {
        int64_t end = ik_min(first + run, system->rows);
        IK_TRY(ik_check_cancel(system->device_set->host->queue.cancel));
        for (int64_t i = first; i < end; i++)
            find_steps(&kalman->process, gap_before(system->ordering->x, i),
                       steps + (i - first) * terms, only);
        for (int64_t i = first; i < end; i++)
            if (!take_row(kalman, steps + (i - first) * terms, b[i], kalman->diagonal[i], count, f,
                          only))
                return ik_gp_singular(system);
    }
    return IK_OK;
}

ik_status ik_gp_kalman_slopes(ik_gp_system *system, ik_gp_slopes *slopes) {
    int count = system->kernel.expression->parameter_count + 1;
    filter f = {.sums.product = 1};
    double *b;
    IK_TRY(ik_gp_in_order(&system->scratch, system, slopes->b, &b));
    IK_TRY(IK_NEW(&system->scratch, f.changes, count));
    memset(f.changes, 0, (size_t)count * sizeof *f.changes);
    IK_TRY(IK_FOR_PROCESS(&system->kalman->process, sweep, system, b, &f));
    slopes->value = (f.sums.log_precision + log(f.sums.product) - f.sums.squares) / 2;
    for (int k = 0; k < count; k++) {
        slopes->gradient[k] = f.sums.gradient[k];
        for (int j = 0; slopes->information && j <= k; j++)
            slopes->information[k * count + j] = slopes->information[j * count + k] =
                f.sums.information[k * (k + 1) / 2 + j];
    }
    return IK_OK;
}
