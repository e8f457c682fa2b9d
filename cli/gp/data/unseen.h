/* Rows with a category that the fit did not see. */
#ifndef CLI_GP_DATA_UNSEEN_H
#define CLI_GP_DATA_UNSEEN_H

#include "command.h"

#define UNKNOWN_ARGUMENT(text)                                                       \
    {                                                                                \
        "--unknown", "average|error",                                                \
            "for a category that the fit did not see (default: average)", &(text), 0 \
    }

int parse_unknown(const char *text, bool *allow_unseen);

enum { UNSEEN_TO_NAME = 5, UNSEEN_NAME_BYTES = 128 };

/* All zeros is empty. */
typedef struct unseen_tally {
    int64_t rows;
    int named; /* one more than fit, if there are further values */
    char names[UNSEEN_TO_NAME][UNSEEN_NAME_BYTES];
} unseen_tally;

/* Counts a row. */
void unseen_add(unseen_tally *tally, const char *column, const char *value);

/* Counts and names them, if there are any, among `rows` of a kind such as "test rows". */
void unseen_note(const unseen_tally *tally, int64_t rows, const char *kind);

#endif
