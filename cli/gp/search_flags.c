#include "gp/search_flags.h"

#include <math.h>
#include <string.h>

static int parse_optional(const char *flag, const char *text, double *number) {
    return text && *text ? parse_number(flag, text, number) : EXIT_OK;
}

static int parse_starts(search_flags *flags, ik_gp_options *options) {
    char **words = NULL;
    double *lengthscales = NULL;
    TRY(split_list(flags->lengthscale, &words, &options->lengthscale_count));
    TRY(NEW(lengthscales, options->lengthscale_count));
    for (int64_t k = 0; k < options->lengthscale_count; k++)
        TRY(parse_number("--lengthscale", words[k], &lengthscales[k]));
    options->lengthscale = flags->lengthscale ? lengthscales : NULL;
    if (flags->outputscale) {
        options->outputscale = &flags->outputscale_value;
        TRY(parse_number("--outputscale", flags->outputscale, &flags->outputscale_value));
    }
    options->noise = flags->noise ? &flags->noise_value : NULL;
    return flags->noise ? parse_number("--noise", flags->noise, &flags->noise_value) : EXIT_OK;
}

/* Ends the name and returns what follows its "=", or NULL. A category's name has one of its own. */
static char *split_setting(char *item) {
    char *bracket = strrchr(item, ']'), *mark = strchr(bracket ? bracket : item, '=');
    if (mark)
        *mark++ = '\0';
    return mark;
}

static int parse_bound(char *item, ik_gp_bound *bound) {
    char *upper = split_setting(item), *lower = strsep(&upper, ":");
    *bound = (ik_gp_bound){item, 0, INFINITY};
    if (!upper)
        return BAD_INPUT("--bounds needs a range for '%s', as in noise=0.01:1", item);
    TRY(parse_optional("--bounds", lower, &bound->lower));
    return parse_optional("--bounds", upper, &bound->upper);
}

static int parse_fixed(char *item, ik_gp_bound *bound) {
    const char *value = split_setting(item);
    *bound = (ik_gp_bound){item, NAN, NAN};
    if (value)
        TRY(parse_number("--fix", value, &bound->lower));
    bound->upper = bound->lower;
    return EXIT_OK;
}

static int parse_bounds(search_flags *flags, ik_gp_options *options) {
    char **ranges = NULL, **values = NULL;
    ik_gp_bound *bounds = NULL;
    int64_t bounded = 0, fixed = 0;
    TRY(split_list(flags->bounds, &ranges, &bounded));
    TRY(split_list(flags->fix, &values, &fixed));
    TRY(NEW(bounds, bounded + fixed));
    for (int64_t i = 0; i < bounded; i++)
        TRY(parse_bound(ranges[i], &bounds[i]));
    for (int64_t i = 0; i < fixed; i++)
        TRY(parse_fixed(values[i], &bounds[bounded + i]));
    options->bounds = bounds;
    options->bound_count = bounded + fixed;
    return EXIT_OK;
}

int parse_search(search_flags *flags, ik_gp_options *options) {
    int priors = 0;
    double restarts = 0;
    int64_t neighbors = 0;
    TRY(parse_starts(flags, options));
    TRY(parse_bounds(flags, options));
    TRY(parse_choice("--priors", flags->priors ? flags->priors : "auto",
                     (const char *const[]){"off", "auto", "on", NULL}, &priors));
    if (flags->restarts)
        TRY(parse_number("--restarts", flags->restarts, &restarts));
    if (restarts < 0 || restarts > INT32_MAX || restarts != floor(restarts))
        return BAD_INPUT("--restarts is '%s', but must be a whole number from 0", flags->restarts);
    if (flags->tol)
        TRY(parse_number("--tol", flags->tol, &options->tol));
    if (flags->tol && options->tol == 0)
        return BAD_INPUT("--tol is 0, but must lie between 0 and 1");
    if (flags->neighbors)
        TRY(parse_count("--neighbors", flags->neighbors, 1, INT32_MAX, &neighbors));
    options->neighbors = (int32_t)neighbors;
    options->priors = priors - 1;
    options->restarts = flags->restarts && restarts == 0 ? -1 : (int32_t)restarts;
    options->fixed = flags->no_optimize != NULL;
    return EXIT_OK;
}
