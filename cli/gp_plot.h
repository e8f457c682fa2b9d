/* A picture of a fit, as SVG. */
#ifndef CLI_GP_PLOT_H
#define CLI_GP_PLOT_H

#include "gp_checks.h"

/* For one input, the fit with its band. For more: predicted against actual, calibration and the
 * inputs' relevance, on the test rows if `tested` has any. */
int plot_fit(const char *path, ik_gp_model *model, const dataset *data, const forecast *tested);

#endif
