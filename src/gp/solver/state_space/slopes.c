/* The likelihood's derivatives, by carrying the filter's own along with it. The information is
 * that of each innovation given the rows before, whose expectation is Fisher's. */
#include "gp/solver/state_space/kalman.h"
#include "runtime/threads.h"

enum { MOST_PARAMETERS = IK_GP_MAX_FACTORS + MOST_STATES + 1, ROWS_BETWEEN_CHECKS = 1 << 14 };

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
    observe_rows(process, change->covariance, shared, only);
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

IK_INLINE ik_status sweep(const ik_gp_system *system, const double *b, moments *changes,
                          ik_gp_slopes *out, int only) {
    const ik_gp_kalman *kalman = system->kalman;
    const ik_gp_process *process = &kalman->process;
    int terms = terms_of(process, only), states = states_of(process, only);
    int count = system->kernel.expression->parameter_count + 1,
        first_outputscale = count - 1 - terms;
    double gain[MOST_STATES], of_innovation[MOST_PARAMETERS], of_variance[MOST_PARAMETERS];
    term_step steps[MOST_STATES];
    moments state = {0};
    for (int64_t i = 0; i < system->rows; i++) {
        if (i % ROWS_BETWEEN_CHECKS == 0)
            IK_TRY(ik_check_cancel(system->device_set->host->queue.cancel));
        find_steps(process, gap_before(system->ordering->x, i), steps, only);
        move_moments(process, steps, &state, only);
        for (int k = 0; k < count; k++)
            move_moments(process, steps, &changes[k], only);
        for (int t = 0; t < terms; t++) {
            ik_gp_process_term term = term_of(process, t, only);
            if (term.lengthscale >= 0)
                add_lengthscale_change(term, &steps[t], &state, &changes[term.lengthscale], states);
            add_noise(term, &steps[t], changes[first_outputscale + t].covariance, states);
            add_noise(term, &steps[t], state.covariance, states);
        }
        observation seen = {gain, b[i] - observed(process, state.mean, only),
                            condition(process, kalman->diagonal[i], state.covariance, gain, only)};
        for (int j = 0; j < states; j++)
            state.mean[j] += gain[j] * seen.innovation;
        if (!(seen.precision > 0 && seen.precision < kalman->most_precise))
            return ik_gp_singular(system);
        double scaled = seen.innovation * seen.precision;
        out->value += (log(seen.precision) - seen.innovation * scaled) / 2;
        for (int k = 0; k < count; k++) {
            condition_change(process, seen, k == count - 1, &changes[k], &of_innovation[k],
                             &of_variance[k], only);
            out->gradient[k] -=
                of_variance[k] * (seen.precision - scaled * scaled) / 2 + of_innovation[k] * scaled;
            of_variance[k] *= seen.precision;
            for (int j = 0; out->information && j <= k; j++)
                out->information[k * count + j] +=
                    of_variance[k] * of_variance[j] / 2 +
                    of_innovation[k] * of_innovation[j] * seen.precision;
        }
    }
    return IK_OK;
}

ik_status ik_gp_kalman_slopes(ik_gp_system *system, ik_gp_slopes *slopes) {
    size_t count = (size_t)system->kernel.expression->parameter_count + 1;
    moments *changes;
    double *b;
    IK_TRY(ik_gp_in_order(&system->scratch, system, slopes->b, &b));
    IK_TRY(IK_NEW(&system->scratch, changes, (int64_t)count));
    memset(changes, 0, count * sizeof *changes);
    slopes->value = 0;
    memset(slopes->gradient, 0, count * sizeof(double));
    if (slopes->information)
        memset(slopes->information, 0, count * count * sizeof(double));
    IK_TRY(IK_FOR_PROCESS(&system->kalman->process, sweep, system, b, changes, slopes));
    for (size_t k = 0; slopes->information && k < count; k++)
        for (size_t j = 0; j < k; j++)
            slopes->information[j * count + k] = slopes->information[k * count + j];
    return IK_OK;
}
