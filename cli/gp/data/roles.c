#include "gp/data/roles.h"

#include <stdlib.h>
#include <string.h>

/* pandas names a column that had no name "Unnamed: 0". */
static bool is_unnamed(const char *name) {
    return !*name || strncmp(name, "Unnamed: ", 9) == 0;
}

/* Gives each column its place in the list, or -1. A name may itself have commas, so the whole list
 * is first tried as one. */
static int place_in_list(const table_file *in, const char *list, int64_t *places) {
    char **names = NULL;
    int64_t count = 0, column = IK_NAME_ABSENT;
    for (int64_t i = 0; i < in->info.columns; i++)
        places[i] = -1;
    if (list && strchr(list, ','))
        TRY(check(ik_names_match(&list, 1, in->info.names, in->info.columns, &column)));
    if (column >= 0) {
        places[column] = 0;
        return EXIT_OK;
    }
    TRY(split_list(list, &names, &count));
    for (int64_t i = 0; i < count; i++) {
        int64_t matches = 0;
        for (column = 0; column < in->info.columns; column++)
            if (strcmp(in->info.names[column], names[i]) == 0) {
                places[column] = i;
                matches++;
            }
        if (matches)
            continue;
        TRY(table_find(in, (const char *const *)&names[i], 1, &column));
        places[column] = i;
    }
    return EXIT_OK;
}

static int mark_list(const table_file *in, const char *list, column_role given, column_role *roles,
                     int64_t *scratch) {
    TRY(place_in_list(in, list, scratch));
    for (int64_t i = 0; i < in->info.columns; i++)
        roles[i] = scratch[i] < 0 ? roles[i] : given;
    return EXIT_OK;
}

static int keep_listed_inputs(const table_file *in, const char *list, column_role *roles,
                              int64_t *ranks) {
    static const char *const clashes[] = {[ROLE_IGNORED] = "ignored",
                                          [ROLE_TARGET] = "the target: choose that with --target",
                                          [ROLE_NOISE] = "the noise"};
    TRY(place_in_list(in, list, ranks));
    for (int64_t i = 0; i < in->info.columns; i++) {
        if (!list)
            ranks[i] = i;
        else if (ranks[i] >= 0 && roles[i] > ROLE_CATEGORICAL)
            return BAD_INPUT("'%s' is both in --inputs and %s", in->info.names[i],
                             clashes[roles[i]]);
        else if (ranks[i] < 0 && roles[i] <= ROLE_CATEGORICAL)
            roles[i] = ROLE_IGNORED;
    }
    return EXIT_OK;
}

/* Gives each column its place among the targets, or -1. */
static int find_targets(const table_file *in, const char *list, int64_t usual, int64_t *places) {
    int64_t count = 0, listed = 0;
    TRY(place_in_list(in, list, places));
    if (!list)
        places[usual] = 0;
    for (int64_t i = 0; i < in->info.columns; i++) {
        count += places[i] >= 0;
        listed = places[i] >= listed ? places[i] + 1 : listed;
    }
    if (count < listed)
        return BAD_INPUT("--target names a column twice");
    return count > IK_GP_MAX_OUTPUTS
               ? BAD_INPUT("--target has %" PRId64 " columns, and the limit is %d", count,
                           IK_GP_MAX_OUTPUTS)
               : EXIT_OK;
}

int assign_roles(const table_file *in, const dataset_flags *flags, column_role *roles,
                 int64_t *ranks) {
    if (in->info.columns < 2)
        return BAD_INPUT(
            "%s has one column, and a fit needs inputs and a target; %s", in->info.name,
            in->info.is_workbook ? "--sheet chooses another sheet"
                                 : "if there are more, name what parts them with --separator");
    int64_t target = in->info.columns - 1, noise = -1;
    for (int64_t i = 0; i < in->info.columns; i++)
        roles[i] = ROLE_INPUT;
    TRY(mark_list(in, flags->categorical, ROLE_CATEGORICAL, roles, ranks));
    TRY(mark_list(in, flags->ignore, ROLE_IGNORED, roles, ranks));
    if (flags->noise_column)
        TRY(table_find(in, &flags->noise_column, 1, &noise));
    while (target > 0 && (target == noise || is_unnamed(in->info.names[target])))
        target--;
    int64_t *targets = NULL;
    TRY(NEW(targets, in->info.columns));
    TRY(find_targets(in, flags->target, target, targets));
    for (int64_t i = 0; i < in->info.columns; i++) {
        if (targets[i] >= 0 && (i == noise || roles[i] != ROLE_INPUT))
            return BAD_INPUT("'%s' is both the target and %s", in->info.names[i],
                             i == noise ? "the noise: choose the target with --target"
                             : roles[i] == ROLE_IGNORED
                                 ? "ignored: choose the target with --target"
                                 : "categorical: choose the target with --target, or for classes "
                                   "give --likelihood categorical");
        roles[i] = targets[i] >= 0 ? ROLE_TARGET : roles[i];
    }
    if (noise >= 0)
        roles[noise] = ROLE_NOISE;
    TRY(keep_listed_inputs(in, flags->inputs, roles, ranks));
    for (int64_t i = 0; i < in->info.columns; i++)
        ranks[i] = targets[i] >= 0 ? targets[i] : ranks[i];
    return EXIT_OK;
}

bool has_values(const table_file *in, int64_t column) {
    for (int64_t row = 0; row < in->count; row++)
        if (ik_cell_classify_with(table_cell(in, row, column), in->flags->missing) !=
            IK_CELL_MISSING)
            return true;
    return false;
}

static int vet_input(const table_file *in, int64_t column, column_role *its_role) {
    const char *name = in->info.names[column];
    bool filled = has_values(in, column), unnamed = is_unnamed(name);
    if (filled && !unnamed)
        return EXIT_OK;
    bool first = true; /* but for empty ones, as left of a table in a sheet */
    for (int64_t before = 0; filled && first && before < column; before++)
        first = !*in->info.names[before] && !has_values(in, before);
    if (filled && !first && strcmp(name, "Unnamed: 0") != 0)
        return BAD_INPUT("%s: column %" PRId64
                         " has no name; name it, or leave it out with --ignore '%s'",
                         in->info.name, column + 1, name);
    *its_role = ROLE_IGNORED;
    if (!unnamed)
        WARN("%s: the column '%s' has no values, and is left out", in->info.name, name);
    if (filled && !in->flags->quiet)
        NOTE("%s: column %" PRId64
             " has no name, so it is left out as an index; name it to make it an input",
             in->info.name, column + 1);
    return EXIT_OK;
}

static int refuse_doubled_names(const table_file *in, const bound_columns *bound) {
    const char *names[IK_SCHEMA_MAX_INPUTS + IK_GP_MAX_OUTPUTS + 1];
    int64_t places[IK_SCHEMA_MAX_INPUTS + IK_GP_MAX_OUTPUTS + 1];
    for (int64_t i = 0; i < bound->count; i++)
        names[i] = in->info.names[bound->at[i].source];
    return table_find(in, names, bound->count, places);
}

static int by_rank(const void *a, const void *b, void *ranks) {
    int64_t left = ((int64_t *)ranks)[((const bound_column *)a)->source],
            right = ((int64_t *)ranks)[((const bound_column *)b)->source];
    return (left > right) - (left < right);
}

int bind_roles(const table_file *in, column_role *roles, int64_t *ranks, bound_columns *bound) {
    int64_t inputs = 0;
    for (int64_t column = 0; column < in->info.columns; column++) {
        if (roles[column] <= ROLE_CATEGORICAL)
            TRY(vet_input(in, column, &roles[column]));
        if (roles[column] <= ROLE_CATEGORICAL && ++inputs <= IK_SCHEMA_MAX_INPUTS)
            TRY(bind_column(bound, column));
    }
    if (inputs == 0 || inputs > IK_SCHEMA_MAX_INPUTS)
        return BAD_INPUT("%s has %" PRId64 " input columns, and a fit takes 1 to %d", in->info.name,
                         inputs, IK_SCHEMA_MAX_INPUTS);
    qsort_r(bound->at, (size_t)inputs, sizeof *bound->at, by_rank, ranks);
    for (int64_t i = 0; i < inputs; i++)
        bound->at[i].categorical = roles[bound->at[i].source] == ROLE_CATEGORICAL;
    for (column_role outcome = ROLE_TARGET; outcome <= ROLE_NOISE; outcome++) {
        int64_t first = bound->count;
        for (int64_t column = 0; column < in->info.columns; column++)
            if (roles[column] == outcome)
                TRY(bind_column(bound, column));
        qsort_r(bound->at + first, (size_t)(bound->count - first), sizeof *bound->at, by_rank,
                ranks);
    }
    return refuse_doubled_names(in, bound);
}
