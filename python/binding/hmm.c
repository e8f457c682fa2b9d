/* hmm.h. The recursions take the four inputs, then their own arguments. A Gaussian model is its
 * sizes and arrays by position; the data follows, and the options come by name. */
#include "binding.h"

#define INPUTS (&(ik_hmm_inputs){sizeof(ik_hmm_inputs), T(0), T(1), T(2), T(3)})

FUNCTION(hmm_log_prob, "tttttv") {
    return RUN_BATCH(c, ik_hmm_log_prob, ik_hmm_log_prob_workspace, INPUTS, T(4));
}

FUNCTION(hmm_log_prob_backward, "tttttttt") {
    use_huge_pages(T(5));
    return RUN_BATCH(c, ik_hmm_log_prob_backward, ik_hmm_log_prob_backward_workspace, INPUTS, T(4),
                     T(5), T(6), T(7));
}

FUNCTION(hmm_forward_backward, "tttttttv") {
    use_huge_pages(T(5));
    return RUN_BATCH(c, ik_hmm_forward_backward, ik_hmm_forward_backward_workspace, INPUTS, T(4),
                     T(5), NULL, T(6));
}

FUNCTION(hmm_viterbi, "ttttttv") {
    return RUN_BATCH(c, ik_hmm_viterbi, ik_hmm_viterbi_workspace, INPUTS, T(4), T(5));
}

/* The first two arguments: a list of four sizes, and one of five contiguous arrays. */
#define MODEL "*i*m"
static ik_hmm_gaussian model_of(const call *c) {
    const int32_t *sizes = c->at[0].p;
    double *const *arrays = c->at[1].p;
    return (ik_hmm_gaussian){sizeof(ik_hmm_gaussian),
                             sizes[0],
                             sizes[1],
                             sizes[2],
                             sizes[3],
                             arrays[0],
                             arrays[1],
                             arrays[2],
                             arrays[3],
                             arrays[4]};
}

/* The next three: x, contiguous int64 lengths, and devices. */
#define DATA "tt*D"
static ik_hmm_data data_of(const call *c) {
    return (ik_hmm_data){sizeof(ik_hmm_data), T(2),       T(3)->data,
                         T(3)->shape[0],      c->at[4].p, .device_count = c->at[4].count};
}

FUNCTION(hmm_gaussian_score, MODEL DATA "m") {
    const ik_hmm_gaussian model = model_of(c);
    const ik_hmm_data data = data_of(c);
    double found;
    bool ok = WITHOUT_GIL(c, ik_hmm_gaussian_score(&model, &data, &found, c->at[5].p));
    return ok ? PyFloat_FromDouble(found) : NULL;
}

FUNCTION(hmm_gaussian_decode, MODEL DATA "m") {
    const ik_hmm_gaussian model = model_of(c);
    const ik_hmm_data data = data_of(c);
    double found;
    bool ok = WITHOUT_GIL(c, ik_hmm_gaussian_decode(&model, &data, &found, c->at[5].p));
    return ok ? PyFloat_FromDouble(found) : NULL;
}

FUNCTION(hmm_gaussian_sample, MODEL "uilmm") {
    const ik_hmm_gaussian model = model_of(c);
    return none_if(WITHOUT_GIL(c, ik_hmm_gaussian_sample(&model, c->at[2].u, c->at[3].i, c->at[4].l,
                                                         c->at[5].p, c->at[6].p)));
}

typedef struct listener {
    PyObject *function;
    volatile int has_raised;
} listener;

/* Python also handles Ctrl-C here. An exception stays set, and cancels the fit. */
static int tell_progress(void *user, const ik_hmm_progress *progress) {
    listener *self = user;
    if (self->has_raised)
        return 1;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyObject_CallFunction(self->function, "sLd", progress->stage,
                                             (long long)progress->trial, progress->log_likelihood);
    const int ends = answer != Py_False;
    self->has_raised = !answer;
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return ends;
}

/* clang-format off */
#define F(name) FIELD(ik_hmm_options, name)
static const field option_fields[] = {
    F(given), F(fixed), F(iterations), F(tol), F(starts), F(seed), F(min_covariance),
    F(start_prior), F(transition_prior), F(means_prior), F(means_weight), F(covariances_prior),
    F(covariances_weight), {0}};
/* clang-format on */

FUNCTION(hmm_gaussian_fit, MODEL DATA "O") {
    READ_OPTIONS(ik_hmm_options, option_fields);
    const ik_hmm_gaussian model = model_of(c);
    ik_hmm_data data = data_of(c);
    listener self = {c->at[5].p};
    data.cancel = &self.has_raised;
    options.progress = tell_progress;
    options.user = &self;
    c->thread = PyEval_SaveThread();
    const ik_status status = ik_hmm_gaussian_fit(&model, &data, &options);
    return none_if(resume(c, self.has_raised ? IK_OK : status) && !self.has_raised);
}
