/* Vecchia's two costly passes, shared by rows between the devices and ranks.
 *
 * A GPU regresses a row faster than its weights or its basis could be sent. So where any device is
 * a GPU, the regressions that make the factor or read a basis run on the graph's worker alone.
 */
#ifndef IK_GP_SOLVER_VECCHIA_PASSES_H
#define IK_GP_SOLVER_VECCHIA_PASSES_H

#include "gp/kernel/regression.h"
#include "gp/solver/system.h"
#include "gp/solver/vecchia/tree.h"

/* The job's arrays are on the host. */
ik_status ik_gp_share_search(const ik_gp_system *system, const ik_gp_search_job *job);

/* The job's rows are those of the system's graph. With no neighbours given, so are its points, and
 * their neighbours. It sets its sums, which are on the host. */
ik_status ik_gp_share_regression(const ik_gp_system *system, const ik_gp_regression *job);

#endif
