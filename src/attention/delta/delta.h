/* The delta rule, and linear attention with a decay for each key dimension. */
#ifndef IK_ATTENTION_DELTA_DELTA_H
#define IK_ATTENTION_DELTA_DELTA_H

#include "attention/common/checks.h"

ik_status attention_serve_delta(ik_request request, const attention_call *call);

#endif
