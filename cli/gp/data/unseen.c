#include "gp/data/unseen.h"

#include <stdio.h>
#include <string.h>

int parse_unknown(const char *text, bool *allow_unseen) {
    int choice = 0;
    TRY(parse_choice("--unknown", text, (const char *const[]){"average", "error", NULL}, &choice));
    *allow_unseen = choice != 1;
    return EXIT_OK;
}

void unseen_add(unseen_tally *tally, const char *column, const char *value) {
    char name[UNSEEN_NAME_BYTES];
    tally->rows++;
    if (tally->named > UNSEEN_TO_NAME)
        return;
    snprintf(name, sizeof name, "'%.60s=%.60s'", column, value);
    for (int i = 0; i < tally->named; i++)
        if (strcmp(tally->names[i], name) == 0)
            return;
    if (tally->named < UNSEEN_TO_NAME)
        memcpy(tally->names[tally->named], name, sizeof name);
    tally->named++;
}

void unseen_note(const unseen_tally *tally, int64_t rows, const char *kind) {
    char list[(UNSEEN_TO_NAME + 1) * (UNSEEN_NAME_BYTES + 2)] = "", *end = list;
    for (int i = 0; i < tally->named; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), i < UNSEEN_TO_NAME ? tally->names[i] : "...");
    if (tally->rows)
        NOTE("%" PRId64 " of %" PRId64
             " %s had a category that the fit did not see (%s), and got the "
             "average over the known ones, with a wider deviation",
             tally->rows, rows, kind, list);
}
