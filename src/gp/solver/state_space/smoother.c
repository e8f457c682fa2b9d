/* The exact posterior at any time, from the two rows around it.
 *
 * For each row, `forward` keeps the state's mean m and covariance P given the rows up to it, and
 * `backward` the adjoint r and information N of the rows from it on. Moved to one time, they give
 * the mean m + P r and the covariance P - P N P.
 */
#include "gp/solver/state_space/kalman.h"
#include "primitives/sort.h"
#include "runtime/threads.h"

enum { RECORD = MOST_STATES * (MOST_STATES + 1), POINTS_PER_TASK = 1024 };

/* A record is a vector of states and then a matrix. */
static int64_t record_size(const ik_gp_process *process) {
    return process->states * (process->states + 1);
}

IK_INLINE void record_rows(const ik_gp_system *system, double *b, int only) {
    const ik_gp_kalman *kalman = system->kalman;
    const ik_gp_process *process = &kalman->process;
    int states = states_of(process, only), size = states * (states + 1);
    double past[RECORD] = {0}, future[RECORD] = {0}, gain[MOST_STATES];
    term_step steps[MOST_STATES];
    for (int64_t i = 0; i < system->rows; i++) {
        find_steps(process, gap_before(system->ordering->x, i), steps, only);
        advance_covariance(process, steps, past + states, only);
        condition(process, kalman->diagonal[i], past + states, gain, only);
        b[i] = filter_mean(kalman, i, b[i], past, only);
        memcpy(kalman->forward + i * size, past, (size_t)size * sizeof *past);
    }
    for (int64_t i = system->rows - 1; i >= 0; i--) {
        absorb_innovation(kalman, i, b[i], future, only);
        absorb_information(kalman, i, future + states, only);
        memcpy(kalman->backward + i * size, future, (size_t)size * sizeof *future);
        cross_gap(kalman, i, true, future, only);
        carry_information_back(kalman, i, future + states, only);
    }
}

static ik_status smooth(ik_gp_system *system, const double *b) {
    ik_gp_kalman *kalman = system->kalman;
    int64_t count = system->rows * record_size(&kalman->process);
    double *ordered;
    if (kalman->smoothed_for == b)
        return IK_OK;
    IK_TRY(ik_gp_find_gains(system));
    IK_TRY(ik_gp_in_order(&system->scratch, system, b, &ordered));
    if (!kalman->forward)
        IK_TRY(IK_NEW(&system->state, kalman->forward, 2 * count));
    kalman->backward = kalman->forward + count;
    IK_FOR_PROCESS(&kalman->process, record_rows, system, ordered);
    kalman->smoothed_for = b;
    return IK_OK;
}

/* ---- One time ---- */

/* How many rows lie before the time, and with `or_at` also on it. */
static int64_t rows_before(const ik_gp_system *system, double time, bool or_at) {
    int64_t low = 0;
    for (int64_t high = system->rows; low < high;) {
        int64_t middle = (low + high) / 2;
        double other = system->ordering->x[middle];
        if (other < time || (or_at && other == time))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct estimate {
    double past[RECORD], future[RECORD];
    double shared[MOST_STATES];   /* the function's covariance with the states, given the past */
    double informed[MOST_STATES]; /* N times that */
} estimate;

/* The time lies between the rows `next` - 1 and `next`. */
IK_INLINE void estimate_with(const ik_gp_system *system, double time, int64_t next, estimate *at,
                             int only) {
    const ik_gp_kalman *kalman = system->kalman;
    const ik_gp_process *process = &kalman->process;
    const double *times = system->ordering->x;
    int states = states_of(process, only), size = states * (states + 1);
    term_step from[MOST_STATES], to[MOST_STATES];
    for (int64_t i = 0; i < size; i++) {
        at->past[i] = next > 0 ? kalman->forward[(next - 1) * size + i] : 0;
        at->future[i] = next < system->rows ? kalman->backward[next * size + i] : 0;
    }
    find_steps(process, next > 0 ? time - times[next - 1] : INFINITY, from, only);
    find_steps(process, next < system->rows ? times[next] - time : 0, to, only);
    advance_covariance(process, from, at->past + states, only);
    for (int t = 0; t < terms_of(process, only); t++) {
        ik_gp_process_term term = term_of(process, t, only);
        move_term(term, from[t].transition, false, at->past, 1);
        move_term(term, to[t].transition, true, at->future, 1);
        move_term_both_sides(term, to[t].transition, true, at->future + states, states);
    }
    observe_rows(process, at->past + states, at->shared, states, only);
    for (int i = 0; i < states; i++)
        at->informed[i] = dot_states(at->future + (i + 1) * states, at->shared, states);
}

static void estimate_at(const ik_gp_system *system, double time, int64_t next, estimate *at) {
    IK_FOR_PROCESS(&system->kalman->process, estimate_with, system, time, next, at);
}

/* Adds half the derivatives of the mean and the variance by time. */
static void add_half_slopes(const ik_gp_process *process, const estimate *at, double *of_mean,
                            double *of_variance) {
    int states = process->states;
    double drift[MOST_STATES] = {0}, change[MOST_STATES] = {0}, roughness = 0;
    for (const ik_gp_process_term *term = process->term; term < process->term + process->terms;
         term++) {
        drift[term->first] = -term->rate;
        if (term->order > 1)
            drift[term->first + 1] = term->rate;
        else /* white noise drives the value itself */
            roughness += change[term->first] = term->rate * density_of(*term);
    }
    for (int i = 0; i < states; i++)
        change[i] += dot_states(at->past + (i + 1) * states, drift, states);
    *of_mean += (dot_states(drift, at->past, states) + dot_states(change, at->future, states)) / 2;
    *of_variance += dot_states(drift, at->shared, states) + roughness / 2 -
                    dot_states(change, at->informed, states);
}

typedef struct request {
    const ik_gp_system *system;
    const ik_gp_posterior *out;
} request;

static void predict_point(const ik_gp_system *system, const ik_gp_posterior *out, int64_t point) {
    const ik_gp_process *process = &system->kalman->process;
    int64_t dims = system->kernel.dims;
    double time = out->points[point * dims + process->column], of_mean = 0, of_variance = 0;
    estimate at;
    estimate_at(system, time, rows_before(system, time, true), &at);
    if (out->mean)
        out->mean[point] =
            observed(process, at.past, 0) + dot_states(at.shared, at.future, process->states);
    if (out->variance)
        out->variance[point] =
            observed(process, at.shared, 0) - dot_states(at.shared, at.informed, process->states);
    if (!out->mean_gradient && !out->variance_gradient)
        return;
    /* A matern12 has a kink at each row, where this is the average of both sides. */
    add_half_slopes(process, &at, &of_mean, &of_variance);
    estimate_at(system, time, rows_before(system, time, false), &at);
    add_half_slopes(process, &at, &of_mean, &of_variance);
    for (int64_t k = 0; k < dims; k++) {
        if (out->mean_gradient)
            out->mean_gradient[point * dims + k] = k == process->column ? of_mean : 0;
        if (out->variance_gradient)
            out->variance_gradient[point * dims + k] = k == process->column ? of_variance : 0;
    }
}

static void predict_points(void *context, int64_t task, int thread) {
    (void)thread;
    const request *work = context;
    int64_t end = ik_min((task + 1) * POINTS_PER_TASK, work->out->count);
    for (int64_t point = task * POINTS_PER_TASK; point < end; point++)
        predict_point(work->system, work->out, point);
}

/* ---- Between times ---- */

/* Moves each row of `errors`, an error of the filter's mean, from one time to a later one. The rows
 * from `first` to before `end` lie between. */
static void carry_errors(const ik_gp_system *system, double from, double to, int64_t first,
                         int64_t end, double *errors) {
    const ik_gp_process *process = &system->kalman->process;
    int states = process->states;
    term_step steps[MOST_STATES];
    for (int64_t row = first; row <= end; row++) {
        double time = row < end ? system->ordering->x[row] : to;
        find_steps(process, time - from, steps, 0);
        from = time;
        for (double *error = errors; error < errors + states * states; error += states) {
            for (int t = 0; t < process->terms; t++)
                move_term(process->term[t], steps[t].transition, false, error, 1);
            double seen = observed(process, error, 0);
            for (int i = 0; row < end && i < states; i++) {
                error[i] -= system->kalman->gains[row * states + i] * seen;
                error[i] = fabs(error[i]) < 1e-100 ? 0 : error[i]; /* subnormals are slow */
            }
        }
    }
}

/* Goes through the points in order of time, carrying the earlier ones' covariances along. */
static ik_status find_covariance(ik_gp_system *system, const ik_gp_posterior *out) {
    const ik_gp_process *process = &system->kalman->process;
    const double *times = out->points + process->column;
    int64_t m = out->count, dims = system->kernel.dims, next = 0;
    int states = process->states;
    int32_t *order;
    double *carried, time = 0;
    IK_TRY(IK_NEW(&system->scratch, order, m));
    IK_TRY(IK_NEW(&system->scratch, carried, m * states));
    IK_TRY(ik_sort(times, dims, m, order));
    for (int64_t b = 0; b < m; b++) {
        double map[MOST_STATES * MOST_STATES] = {0}, previous = time;
        int64_t first = next;
        estimate at;
        IK_TRY(ik_check_cancel(system->device_set->host->queue.cancel));
        time = times[order[b] * dims];
        next = rows_before(system, time, true);
        estimate_at(system, time, next, &at);
        for (int i = 0; i < states; i++)
            map[i * (states + 1)] = 1;
        if (b > 0)
            carry_errors(system, previous, time, first, next, map);
        memcpy(carried + b * states, at.shared, (size_t)states * sizeof *carried);
        for (int64_t a = 0; a <= b; a++) {
            double *shared = carried + a * states, moved[MOST_STATES] = {0};
            for (int i = 0; a < b && i < states; i++)
                for (int j = 0; j < states; j++)
                    moved[j] += shared[i] * map[i * states + j];
            memcpy(shared, moved, a < b ? (size_t)states * sizeof *moved : 0);
            out->covariance[order[a] * m + order[b]] = out->covariance[order[b] * m + order[a]] =
                observed(process, shared, 0) - dot_states(shared, at.informed, states);
        }
    }
    return IK_OK;
}

ik_status ik_gp_kalman_predict(ik_gp_system *system, const ik_gp_posterior *posterior) {
    const ik_queue *host = &system->device_set->host->queue;
    IK_TRY(smooth(system, posterior->b));
    IK_TRY(ik_parallel_for(host->threads, host->cancel,
                           ik_ceil_div(posterior->count, POINTS_PER_TASK), predict_points,
                           &(request){system, posterior}));
    return posterior->covariance ? find_covariance(system, posterior) : IK_OK;
}
