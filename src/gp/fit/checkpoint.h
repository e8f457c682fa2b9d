/* The optimiser's place, in a small file that any set of devices can carry on from. */
#ifndef IK_GP_CHECKPOINT_H
#define IK_GP_CHECKPOINT_H

#include "runtime/group.h"

typedef struct ik_gp_checkpoint {
    const char *path; /* NULL for none */
    ik_group *group;  /* its first rank reads and writes */
    uint64_t fingerprint;
    double due; /* no file is written before this time */

    int64_t size;
    double *at;   /* the hyperparameters' logarithms, and the optimiser's choices */
    int64_t rows; /* of the stage; 0 before the first */
    bool unsaved;
} ik_gp_checkpoint;

/* Sets `due` this far from now. */
void ik_gp_checkpoint_delay(ik_gp_checkpoint *checkpoint, double seconds);

/* Refuses a file that is no checkpoint, which must not be overwritten. To `resume`, also refuses
 * another job's, and fills in `at` and `rows`. There need be no file. */
ik_status ik_gp_checkpoint_read(ik_gp_checkpoint *checkpoint, bool resume);

/* Takes `at` as a new place, and flushes it. */
ik_status ik_gp_checkpoint_move(ik_gp_checkpoint *checkpoint, int64_t rows);

/* Writes the place if it is new and a write is due. */
ik_status ik_gp_checkpoint_flush(ik_gp_checkpoint *checkpoint);

#endif
