/* The passes that come before and after any variant's scans, and the step. */
#ifndef IK_ATTENTION_COMMON_PASSES_H
#define IK_ATTENTION_COMMON_PASSES_H

#include "attention/common/checks.h"

/* Takes room for the checked bounds, and says where the scans write the gradients that are summed
 * afterwards. Those of q and k for each value head are in `dtype`. */
void attention_lay_out_common(attention_call *call, ik_arena *arena, int dtype);

ik_status attention_begin(const ik_queue *queue, const attention_call *call);
ik_status attention_finish(const ik_queue *queue, const attention_call *call);

ik_status attention_serve_step(ik_request request, attention_call *call);

#endif
