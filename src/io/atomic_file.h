/* Files that appear whole or not at all. It reports through errno, since the command line compiles
 * it in too. */
#ifndef IK_IO_ATOMIC_FILE_H
#define IK_IO_ATOMIC_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct ik_atomic_file {
    FILE *stream;
    char target[PATH_MAX];
    char draft[PATH_MAX + 32]; /* "" if it is written directly */
} ik_atomic_file;

/* Follows links to the name that would be replaced. False if the path is written directly, as a
 * pipe, a device and an open descriptor such as /dev/stdout are. */
bool ik_atomic_resolve(const char *path, char target[PATH_MAX]);

bool ik_atomic_open(ik_atomic_file *file, const char *path);

/* Flushes the draft to disk. */
bool ik_atomic_sync(ik_atomic_file *file);

/* Moves drafts that are flushed into place, all or none. Returns the one that failed, or NULL. Even
 * a crash leaves no new file beside an old one, since the old ones are first moved aside. */
ik_atomic_file *ik_atomic_replace(ik_atomic_file *const *files, size_t count);

/* Both, for one file. A failure removes the draft. */
bool ik_atomic_commit(ik_atomic_file *file);

/* Closes it, and removes any draft that is left. Does nothing the second time. */
void ik_atomic_discard(ik_atomic_file *file);

#endif
