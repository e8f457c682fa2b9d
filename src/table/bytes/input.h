/* The bytes of a file or a pipe, out of gzip if need be. */
#ifndef IK_TABLE_INPUT_H
#define IK_TABLE_INPUT_H

#include "runtime/status.h"

#include <isokern/table.h>

#include <stdio.h>
#include <zlib.h>

enum { IK_CHUNK = 1 << 16 };

/* All zeros is closed. */
typedef struct ik_input {
    const char *name; /* for messages */
    const volatile sig_atomic_t *cancel;
    FILE *stream;
    off_t start; /* where a regular file's bytes begin, or -1 for a pipe */
    FILE *copy;  /* of the bytes read from a pipe, if they will be needed again */
    bool gzipped, within_member;
    z_stream zip; /* its next_in and avail_in hold the bytes read ahead, gzipped or not */
    unsigned char ahead[IK_CHUNK];
} ik_input;

/* "-" is standard input. Close it even after a failure. */
ik_status ik_input_open(ik_input *in, const char *path, const ik_table_options *options);
void ik_input_close(ik_input *in);

/* Reads `wanted` bytes, or fewer at the end. */
ik_status ik_input_read(ik_input *in, char *to, size_t wanted, size_t *count);

/* A pipe must have been opened as rewindable, and read to its end. */
ik_status ik_input_rewind(ik_input *in);

/* Makes in->stream a regular file of all the bytes, of which the caller has read the first. */
ik_status ik_input_make_file(ik_input *in, const char *first, size_t count);

/* Refuses an archive that is far larger inside than tables are. */
ik_status ik_check_expansion(const char *name, uint64_t packed, uint64_t unpacked);

#endif
