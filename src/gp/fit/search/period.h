/* Starting periods, from a periodogram of unevenly spaced rows. The likelihood has a narrow peak at
 * each period, which no climb finds from afar. */
#ifndef IK_GP_FIT_SEARCH_PERIOD_H
#define IK_GP_FIT_SEARCH_PERIOD_H

#include "gp/fit/space.h"

/* Logarithms of two peaks' fundamental periods. Slow wandering can be stronger than a season, but
 * is not as sharp. */
typedef struct ik_gp_peaks {
    double strongest;
    double clearest; /* the highest above the frequencies around it */
} ik_gp_peaks;

/* For the period `index`, within its bounds, once a smooth trend is taken out. */
ik_status ik_gp_find_peaks(const ik_gp_space *space, const ik_gp_data *data, int64_t index,
                           ik_gp_peaks *peaks);

#endif
