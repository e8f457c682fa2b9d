/* A file's bytes through a window, with UTF-16 and other named encodings turned into UTF-8. */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include "command.h"

#include <iconv.h>
#include <stdio.h>

enum { SOURCE_CHUNK = 1 << 16 };

/* All zeros is closed. */
typedef struct byte_source {
    const char *name; /* for messages; set it before opening to override the path */
    FILE *copy;       /* set it before opening to have every byte read written here too */
    FILE *stream;
    bool marked; /* the file began with a byte-order mark, which the window leaves out */

    /* The window is data[start, end). Callers move `start`. */
    char *data;
    size_t start, end, capacity;
    bool ended; /* nothing lies beyond the window */

    const char *encoding; /* NULL if bytes pass unchanged */
    iconv_t converter;
    char *undecoded;
    size_t undecoded_bytes;
} byte_source;

/* "-" is standard input. `encoding` is a name for iconv, or NULL. Close it even after a failure. */
int source_open(byte_source *in, const char *path, const char *encoding);
void source_close(byte_source *in);

/* Widens the window to at least this size, or to the end of the file. */
int source_fill(byte_source *in, size_t bytes);

#endif
