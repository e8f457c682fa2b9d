/* Output files that appear whole or not at all. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "command.h"
#include "io/atomic_file.h"

/* All zeros is closed. */
typedef struct output {
    FILE *stream;
    const char *path; /* NULL for standard output */
    bool is_terminal;
    ik_atomic_file file;
} output;

/* NULL or "-" is standard output. */
int output_open(output *out, const char *path);

/* Reports a write that has failed, so that a long job can stop early. */
int output_check(const output *out);

/* Puts all the files in place if `status` is EXIT_OK and no signal came, and else none of them.
 * Returns the status that results. */
int outputs_close(output *outs, int64_t count, int status);

static inline int output_close(output *out, int status) {
    return outputs_close(out, 1, status);
}

/* Writes a user's text as it is, but to a terminal with its control codes escaped. */
void put_text(const output *out, const char *text, size_t length);

/* Writes a field of CSV. It is `exposed` if it started no cell to a spreadsheet before, as in
 * aligned text, or was known as text there, as in a workbook. */
void put_cell(const output *out, const char *cell, bool exposed);

/* Whether the path is, or would be, a file that is replaced: no pipe, device or descriptor. */
bool is_replaced(const char *path);

/* Refuses to write `path` if it is the file `input`. Either may be NULL, or "-" for the standard
 * stream. */
int refuse_overwriting(const char *path, const char *input);

/* Whether two outputs, which need not exist yet, are one file. Devices such as /dev/null never are.
 */
bool same_destination(const char *a, const char *b);

#endif
