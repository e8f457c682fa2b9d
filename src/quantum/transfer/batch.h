#ifndef IK_QUANTUM_TRANSFER_BATCH_H
#define IK_QUANTUM_TRANSFER_BATCH_H

#include "quantum/run/arguments.h"

/* For any plan and checked arguments. */
ik_status quantum_serve_transfers(ik_request request, const ik_quantum_plan *plan,
                                  const quantum_arguments *given);

#endif
