/* mvn.h, with its arguments in the same order. */
#include "binding.h"

FUNCTION(mvn_cholesky, "ittv") {
    return RUN_BATCH(c, ik_mvn_cholesky, ik_mvn_cholesky_workspace, c->at[0].i, T(1), T(2));
}

FUNCTION(mvn_cholesky_backward, "ittt") {
    return RUN_BATCH(c, ik_mvn_cholesky_backward, ik_mvn_cholesky_backward_workspace, c->at[0].i,
                     T(1), T(2), T(3));
}

FUNCTION(mvn_check_scale_tril, "t") {
    c->checks_values = true;
    return LAUNCH(c, ik_mvn_check_scale_tril, T(0));
}

FUNCTION(mvn_log_prob, "ttttv") {
    return RUN_BATCH(c, ik_mvn_log_prob, ik_mvn_log_prob_workspace, T(0), T(1), T(2), T(3));
}

FUNCTION(mvn_log_prob_backward, "ttttttt") {
    return RUN_BATCH(c, ik_mvn_log_prob_backward, ik_mvn_log_prob_backward_workspace, T(0), T(1),
                     T(2), T(3), T(4), T(5), T(6));
}

FUNCTION(mvn_mixture_log_prob, "tttttv") {
    return RUN_BATCH(c, ik_mvn_mixture_log_prob, ik_mvn_mixture_log_prob_workspace, T(0), T(1),
                     T(2), T(3), T(4));
}

FUNCTION(mvn_mixture_log_prob_backward, "ttttttttt") {
    return RUN_BATCH(c, ik_mvn_mixture_log_prob_backward,
                     ik_mvn_mixture_log_prob_backward_workspace, T(0), T(1), T(2), T(3), T(4), T(5),
                     T(6), T(7), T(8));
}
