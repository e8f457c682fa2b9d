/* The filter's stored gains, and the steps that use them. Those back in time are the modified
 * Bryson-Frazier smoother's, which inverts nothing. */
#ifndef IK_GP_SOLVER_STATE_SPACE_KALMAN_H
#define IK_GP_SOLVER_STATE_SPACE_KALMAN_H

#include "gp/solver/ordering.h"
#include "gp/solver/state_space/process.h"

typedef struct ik_gp_kalman {
    ik_gp_process process;
    double *diagonal;    /* D, in order of time, like all below */
    double most_precise; /* an innovation's precision beyond this is rounding */

    /* Found on first use, since the derivatives need none of them. */
    bool found;
    ik_gp_transition *transitions; /* [rows, terms]: from the row before */
    double *gains;                 /* [rows, states] */
    double *precisions;            /* of the innovations */
    double log_determinant;

    const double *smoothed_for; /* the right-hand side that these two hold, or NULL */
    double *forward, *backward; /* see smoother.c */
} ik_gp_kalman;

/* Finds the gains, unless they are there. */
ik_status ik_gp_find_gains(ik_gp_system *system);

ik_status ik_gp_kalman_slopes(ik_gp_system *system, ik_gp_slopes *slopes);
ik_status ik_gp_kalman_predict(ik_gp_system *system, const ik_gp_posterior *posterior);

IK_INLINE double dot_states(const double *a, const double *b, int states) {
    double sum = 0;
    for (int i = 0; i < states; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Adds to the first state of each term. */
IK_INLINE void add_observed(const ik_gp_process *process, double value, double *v, int stride,
                            int only) {
    for (int t = 0; t < terms_of(process, only); t++)
        v[term_of(process, t, only).first * stride] += value;
}

/* Takes the information of later rows back across this row's observation, and returns the row's
 * entry on the diagonal of A^-1. */
IK_INLINE double absorb_information(const ik_gp_kalman *kalman, int64_t row, double *information,
                                    int only) {
    const ik_gp_process *process = &kalman->process;
    int states = states_of(process, only);
    const double *gain = kalman->gains + row * states;
    double entry = kalman->precisions[row];
    for (int i = 0; i < states; i++) {
        double along = dot_states(information + i * states, gain, states);
        entry += gain[i] * along;
        add_observed(process, -along, information + i * states, 1, only);
    }
    for (int j = 0; j < states; j++) {
        double along = 0;
        for (int i = 0; i < states; i++)
            along += gain[i] * information[i * states + j];
        add_observed(process, -along, information + j, states, only);
    }
    for (int t = 0; t < terms_of(process, only); t++)
        add_observed(process, kalman->precisions[row],
                     information + term_of(process, t, only).first * states, 1, only);
    return entry;
}

/* The same for a vector, given the row's innovation. Returns the row's entry of A^-1 b. */
IK_INLINE double absorb_innovation(const ik_gp_kalman *kalman, int64_t row, double innovation,
                                   double *adjoint, int only) {
    int states = states_of(&kalman->process, only);
    double entry = innovation * kalman->precisions[row] -
                   dot_states(kalman->gains + row * states, adjoint, states);
    add_observed(&kalman->process, entry, adjoint, 1, only);
    return entry;
}

/* Moves a vector across the gap before a row, forward or back. */
IK_INLINE void cross_gap(const ik_gp_kalman *kalman, int64_t row, bool back, double *v, int only) {
    int terms = terms_of(&kalman->process, only);
    for (int t = 0; t < terms; t++)
        move_term(term_of(&kalman->process, t, only), kalman->transitions[row * terms + t], back, v,
                  1);
}

IK_INLINE void carry_information_back(const ik_gp_kalman *kalman, int64_t row, double *information,
                                      int only) {
    int terms = terms_of(&kalman->process, only);
    for (int t = 0; t < terms; t++)
        move_term_both_sides(term_of(&kalman->process, t, only),
                             kalman->transitions[row * terms + t], true, information,
                             states_of(&kalman->process, only));
}

/* Moves the mean to a row, conditions it on the row's value, and returns the innovation. */
IK_INLINE double filter_mean(const ik_gp_kalman *kalman, int64_t row, double value, double *mean,
                             int only) {
    int states = states_of(&kalman->process, only);
    cross_gap(kalman, row, false, mean, only);
    double innovation = value - observed(&kalman->process, mean, only);
    for (int i = 0; i < states; i++)
        mean[i] += kalman->gains[row * states + i] * innovation;
    return innovation;
}

#endif
