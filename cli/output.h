/* An output file that appears whole or not at all. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "command.h"
#include "io/atomic_file.h"

/* All zeros is closed. */
typedef struct output {
    FILE *stream;
    const char *path; /* NULL for standard output */
    ik_atomic_file file;
} output;

/* NULL or "-" is standard output. */
int output_open(output *out, const char *path);

/* Reports a write that has failed, so that a long job can stop early. */
int output_check(const output *out);

/* Puts the file in place if `status` is EXIT_OK and no signal came, and else removes it. Returns
 * the status that results. */
int output_close(output *out, int status);

/* Refuses to write `path` if it is the file `input`. Either may be NULL. */
int refuse_overwriting(const char *path, const char *input);

/* Whether two outputs, which need not exist yet, are one file. Devices such as /dev/null never are.
 */
bool same_destination(const char *a, const char *b);

#endif
