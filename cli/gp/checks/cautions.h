/* Reasons to doubt a fit that the command can see and the library cannot. */
#ifndef CLI_GP_CHECKS_CAUTIONS_H
#define CLI_GP_CHECKS_CAUTIONS_H

#include "gp/checks/checks.h"

enum { MOST_CAUTIONS = 3 };

typedef struct cautions {
    char texts[MOST_CAUTIONS][320];
    int count;
} cautions;

/* Repeated rows, intervals that miss too many unseen rows, and folds that did not converge. */
int find_cautions(const fit_checks *checks, cautions *found);

#endif
