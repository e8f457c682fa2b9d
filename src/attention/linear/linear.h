/* Linear attention with at most one decay for each token and head. */
#ifndef IK_ATTENTION_LINEAR_LINEAR_H
#define IK_ATTENTION_LINEAR_LINEAR_H

#include "attention/common/checks.h"

ik_status attention_serve_linear(ik_request request, const attention_call *call);

#endif
