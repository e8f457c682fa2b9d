#include "io/atomic_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_DRAFT_NAMES = 1000 };

bool ik_atomic_open(ik_atomic_file *file, const char *path) {
    struct stat existing;
    bool exists = stat(path, &existing) == 0;
    file->stream = NULL;
    file->draft[0] = '\0';
    if (exists && !S_ISREG(existing.st_mode)) {
        file->stream = fopen(path, "wbe");
        return file->stream != NULL;
    }
    /* A rename would replace a read-only file without asking, and a link instead of its target. */
    if (exists && (access(path, W_OK) != 0 || !realpath(path, file->target)))
        return false;
    if (!exists && (!*path || snprintf(file->target, PATH_MAX, "%s", path) >= PATH_MAX)) {
        errno = *path ? ENAMETOOLONG : ENOENT;
        return false;
    }
    const char *slash = strrchr(file->target, '/');
    int folder_length = slash ? (int)(slash - file->target) + 1 : 0;
    for (int attempt = 0; attempt < MOST_DRAFT_NAMES; attempt++) {
        snprintf(file->draft, sizeof file->draft, "%.*s.isokern-%d-%d", folder_length, file->target,
                 (int)getpid(), attempt);
        file->stream = fopen(file->draft, "wbxe");
        if (file->stream || errno != EEXIST)
            break;
    }
    if (file->stream && exists)
        fchmod(fileno(file->stream), existing.st_mode & 0777);
    return file->stream != NULL;
}

bool ik_atomic_commit(ik_atomic_file *file) {
    bool direct = !file->draft[0];
    if (fflush(file->stream) != 0 || ferror(file->stream) ||
        (!direct && (fsync(fileno(file->stream)) != 0 || rename(file->draft, file->target) != 0))) {
        ik_atomic_discard(file);
        return false;
    }
    fclose(file->stream);
    file->stream = NULL;
    return true;
}

void ik_atomic_discard(ik_atomic_file *file) {
    if (!file->stream)
        return;
    int cause = errno;
    fclose(file->stream);
    file->stream = NULL;
    if (file->draft[0])
        unlink(file->draft);
    errno = cause;
}
