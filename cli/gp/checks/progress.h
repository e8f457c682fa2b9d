/* A fit's progress bar, and its warning that it will be long, on standard error. */
#ifndef CLI_GP_CHECKS_PROGRESS_H
#define CLI_GP_CHECKS_PROGRESS_H

#include "command.h"

typedef struct progress_bar {
    double started, last_drawn;
    bool wanted, visible, warned;
} progress_bar;

double seconds_now(void);

/* An ik_gp_options.progress, with a progress_bar as `user`. */
void progress_draw(void *user, const ik_gp_progress *progress);
void progress_clear(progress_bar *bar);

#endif
