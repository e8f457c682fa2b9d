#ifndef IK_QUANTUM_RUN_BATCH_H
#define IK_QUANTUM_RUN_BATCH_H

#include "quantum/run/arguments.h"

/* For checked arguments with no direction, and a plan without noise. */
ik_status quantum_serve_states(ik_request request, const ik_quantum_plan *plan,
                               const quantum_arguments *given);

#endif
