/* A file that appears whole or not at all. It reports through errno, since the command line
 * compiles it in too. */
#ifndef IK_IO_ATOMIC_FILE_H
#define IK_IO_ATOMIC_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct ik_atomic_file {
    FILE *stream;
    char target[PATH_MAX];
    char draft[PATH_MAX + 32]; /* "" for a pipe or a device, which is written directly */
} ik_atomic_file;

bool ik_atomic_open(ik_atomic_file *file, const char *path);

/* Flushes to disk and moves the draft into place. A failure removes the draft. */
bool ik_atomic_commit(ik_atomic_file *file);

/* Removes the draft. Does nothing after a commit or a failed open. */
void ik_atomic_discard(ik_atomic_file *file);

#endif
