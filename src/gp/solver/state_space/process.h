/* A sum of Matern kernels on one input, as a linear stochastic differential equation.
 *
 * A term of smoothness k - 1/2 has k states. With time in units of 1 / rate, state j is
 * (d/dt + 1)^j f, and white noise drives the last one. Over a span x the transition is then
 * e^-x times the triangular Toeplitz matrix of 1, x and x^2 / 2, and the noise that it adds is the
 * stationary covariance times incomplete gamma functions. That form has no cancellation, so very
 * long length scales keep their digits. An observation is the sum of each term's first state.
 *
 * Functions take `only`: the order of a kernel that is one Matern term, or 0 for any kernel. As a
 * constant it unrolls their loops. Matrices are row-major, with as many columns as there are
 * states.
 */
#ifndef IK_GP_SOLVER_STATE_SPACE_PROCESS_H
#define IK_GP_SOLVER_STATE_SPACE_PROCESS_H

#include "gp/solver/system.h"

#include <math.h>
#include <string.h>

enum { MOST_ORDER = 3, MOST_STATES = IK_GP_MAX_STATES };

typedef struct ik_gp_process_term {
    int first, order; /* its states */
    int lengthscale;  /* which of the kernel's parameters, or -1 for a constant term */
    double rate, variance;
} ik_gp_process_term;

typedef struct ik_gp_process {
    int terms, states;
    int64_t column;
    ik_gp_process_term term[MOST_STATES];
} ik_gp_process;

/* One term's transition, as the first row of its matrix. */
typedef struct ik_gp_transition {
    double entry[MOST_ORDER];
} ik_gp_transition;

IK_INLINE int terms_of(const ik_gp_process *process, int only) {
    return only ? 1 : process->terms;
}

IK_INLINE int states_of(const ik_gp_process *process, int only) {
    if (process->states < 1 || process->states > MOST_STATES) /* a kernel has a term */
        __builtin_unreachable();
    return only ? only : process->states;
}

IK_INLINE ik_gp_process_term term_of(const ik_gp_process *process, int t, int only) {
    ik_gp_process_term term = process->term[t];
    term.first = only ? 0 : term.first;
    term.order = only ? only : term.order;
    return term;
}

/* Calls a function whose last argument is `only`. */
#define IK_FOR_PROCESS(process, function, ...)                                           \
    ((process)->terms > 1 || (process)->term->lengthscale < 0 ? function(__VA_ARGS__, 0) \
     : (process)->states == 1                                 ? function(__VA_ARGS__, 1) \
     : (process)->states == 2                                 ? function(__VA_ARGS__, 2) \
                                                              : function(__VA_ARGS__, 3))

/* ---- A step in time ---- */

/* What a gap in time does to one term. */
typedef struct term_step {
    double span;
    ik_gp_transition transition;
    double noise[MOST_ORDER][MOST_ORDER];
} term_step;

/* The spectral density of the term's white noise. */
IK_INLINE double density_of(ik_gp_process_term term) {
    return term.variance * (term.order == 1 ? 2 : term.order == 2 ? 4 : 16.0 / 3);
}

/* shares[a] = P(a + 1, z), the regularised incomplete gamma function, for a < count. */
IK_INLINE void gamma_shares(int count, double z, double decay, double *shares) {
    enum { SERIES_TERMS = 12 };
    double poisson[2 * MOST_ORDER] = {decay}, last = 1;
    for (int a = 1; a <= count; a++)
        poisson[a] = poisson[a - 1] * (z * (1.0 / a));
    if (z < 0.5) {
#pragma GCC unroll 12
        for (int j = SERIES_TERMS; j > 0; j--)
            last = 1 + last * (z * (1.0 / (count + j)));
        last *= poisson[count];
    } else {
        for (int a = 0; a < count; a++)
            last -= poisson[a];
    }
    shares[count - 1] = last;
    for (int a = count - 2; a >= 0; a--)
        shares[a] = shares[a + 1] + poisson[a + 1];
}

IK_INLINE void step_of_order(int order, double span, double density, term_step *step) {
    /* The integrals of e^-2t t^(a + b) / (a! b!) over all positive t. */
    static const double integrals[MOST_ORDER][MOST_ORDER] = {
        {1.0 / 2, 1.0 / 4, 1.0 / 8}, {1.0 / 4, 1.0 / 4, 3.0 / 16}, {1.0 / 8, 3.0 / 16, 3.0 / 16}};
    double decay = exp(-span), shares[2 * MOST_ORDER - 1];
    step->span = span;
    step->transition = (ik_gp_transition){{decay, decay * span, decay * span * span / 2}};
    gamma_shares(2 * order - 1, 2 * span, decay * decay, shares);
    for (int a = 0; a < order; a++)
        for (int b = 0; b < order; b++)
            step->noise[order - 1 - a][order - 1 - b] = density * integrals[a][b] * shares[a + b];
}

/* An infinite gap leads from anywhere to the stationary state, also for a constant term. */
IK_INLINE void find_steps(const ik_gp_process *process, double gap, term_step *steps, int only) {
    const double longest_span = 150; /* nothing is left by then, and products do not underflow */
    for (int t = 0; t < terms_of(process, only); t++) {
        ik_gp_process_term term = term_of(process, t, only);
        double span = term.rate * gap < longest_span ? term.rate * gap : longest_span;
        if (term.order == 1)
            step_of_order(1, span, density_of(term), &steps[t]);
        else if (term.order == 2)
            step_of_order(2, span, density_of(term), &steps[t]);
        else
            step_of_order(3, span, density_of(term), &steps[t]);
    }
}

IK_INLINE double gap_before(const double *times, int64_t row) {
    return row ? times[row] - times[row - 1] : INFINITY;
}

/* v = A v, or A^T v, for entries that lie `stride` apart. */
IK_INLINE void move_term(ik_gp_process_term term, ik_gp_transition a, bool transposed, double *v,
                         int stride) {
    double *from = v + (transposed ? term.first + term.order - 1 : term.first) * stride;
    int next = transposed ? -stride : stride;
    for (int i = 0; i < term.order; i++) {
        double sum = a.entry[0] * from[i * next];
        for (int j = 1; i + j < term.order; j++)
            sum += a.entry[j] * from[(i + j) * next];
        from[i * next] = sum;
    }
}

/* matrix = A matrix A^T, or A^T matrix A. */
IK_INLINE void move_term_both_sides(ik_gp_process_term term, ik_gp_transition a, bool transposed,
                                    double *matrix, int states) {
    for (int column = 0; column < states; column++)
        move_term(term, a, transposed, matrix + column, states);
    for (int row = 0; row < states; row++)
        move_term(term, a, transposed, matrix + row * states, 1);
}

IK_INLINE void add_noise(ik_gp_process_term term, const term_step *step, double *matrix,
                         int states) {
    for (int i = 0; i < term.order; i++)
        for (int j = 0; j < term.order; j++)
            matrix[(term.first + i) * states + term.first + j] += step->noise[i][j];
}

IK_INLINE void advance_covariance(const ik_gp_process *process, const term_step *steps,
                                  double *covariance, int only) {
    int states = states_of(process, only);
    for (int t = 0; t < terms_of(process, only); t++) {
        ik_gp_process_term term = term_of(process, t, only);
        move_term_both_sides(term, steps[t].transition, false, covariance, states);
        add_noise(term, &steps[t], covariance, states);
    }
}

/* ---- An observation ---- */

/* The function's value in a vector of states. */
IK_INLINE double observed(const ik_gp_process *process, const double *v, int only) {
    double sum = v[0];
    for (int t = 1; t < terms_of(process, only); t++)
        sum += v[process->term[t].first];
    return sum;
}

/* The function's covariance with each state. */
IK_INLINE void observe_rows(const ik_gp_process *process, const double *covariance, double *out,
                            int states, int only) {
    for (int i = 0; i < states; i++)
        out[i] = observed(process, covariance + i * states, only);
}

/* Conditions the covariance on a value with this much noise. Writes the gain, and returns the
 * innovation's precision. */
IK_INLINE double condition(const ik_gp_process *process, double noise, double *covariance,
                           double *gain, int only) {
    int states = states_of(process, only);
    double shared[MOST_STATES];
    observe_rows(process, covariance, shared, states, only);
    double precision = 1 / (observed(process, shared, only) + noise);
    for (int i = 0; i < states; i++)
        gain[i] = shared[i] * precision;
    for (int i = 0; i < states; i++)
        for (int j = 0; j <= i;
             j++) /* a lone term's first state is the value, so nothing cancels */
            covariance[i * states + j] = covariance[j * states + i] =
                only && j == 0 ? gain[i] * noise : covariance[i * states + j] - gain[i] * shared[j];
    return precision;
}

#endif
