/* A table as UTF-8 text, through a window. A workbook's sheet comes as comma-separated text. */
#ifndef IK_TABLE_RECORDS_SOURCE_H
#define IK_TABLE_RECORDS_SOURCE_H

#include "table/workbook/workbook.h"

#include <iconv.h>

/* All zeros is closed. */
typedef struct ik_source {
    const char *name; /* for messages */
    bool marked;      /* the text began with a byte-order mark, which the window leaves out */
    ik_workbook *workbook;

    /* The window is text.data from `start` on, and a NUL follows it. Callers move `start`, and keep
     * `line` as the number of the line there. */
    ik_text text;
    size_t start;
    int64_t line;
    bool ended; /* nothing lies beyond the window */

    ik_input input;
    const char *encoding; /* NULL until there is a converter */
    bool declared;        /* by a mark or by the user */
    iconv_t converter;
    char undecoded[IK_CHUNK];
    size_t undecoded_bytes;
} ik_source;

/* Close it even after a failure. */
ik_status ik_source_open(ik_source *in, const char *path, const ik_table_options *options);
void ik_source_close(ik_source *in);

/* Widens the window to at least this size, or to the end. That moves it. */
ik_status ik_source_fill(ik_source *in, size_t bytes);

ik_status ik_source_rewind(ik_source *in);

static inline const char *ik_window(const ik_source *in) {
    return in->text.data + in->start;
}

static inline size_t ik_window_size(const ik_source *in) {
    return in->text.length - in->start;
}

#endif
