/* A picture of a fit, as SVG. */
#ifndef CLI_PLOT_PLOT_H
#define CLI_PLOT_PLOT_H

#include "gp/checks/checks.h"

/* For one input, the fit with its band. For more: predicted against actual, calibration and the
 * inputs' relevance, below maps if there are two. Classes get their probabilities. It may add to
 * the checks. */
int plot_fit(const char *path, fit_checks *checks);

#endif
