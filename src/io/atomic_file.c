#include "io/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MOST_DRAFT_NAMES = 1000, MOST_LINKS = 40 };

/* With its slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* Linux shows a process's descriptors as links in /proc. */
static bool is_descriptor(const char *link) {
    char folder[PATH_MAX + 1];
    struct statfs system;
    snprintf(folder, sizeof folder, "%.*s.", folder_length(link), link);
    return statfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* A name that is too long, or a loop of links, is left for opening to refuse. */
bool ik_atomic_resolve(const char *path, char target[PATH_MAX]) {
    struct stat about;
    if (!*path || snprintf(target, PATH_MAX, "%s", path) >= PATH_MAX) {
        *target = '\0';
        return false;
    }
    for (int links = 0; links < MOST_LINKS; links++) {
        char next[PATH_MAX];
        if (lstat(target, &about) != 0 || S_ISREG(about.st_mode))
            return true;
        ssize_t length = is_descriptor(target) ? -1 : readlink(target, next, sizeof next);
        int kept = length > 0 && *next != '/' ? folder_length(target) : 0;
        if (length <= 0 || kept + length >= PATH_MAX)
            return false;
        *(char *)mempcpy(target + kept, next, (size_t)length) = '\0';
    }
    return false;
}

/* Opening a descriptor's link anew would empty its file, and lose its place there. */
static FILE *open_directly(const char *path, const char *target) {
    char *end = NULL;
    const char *name = target + folder_length(target);
    int descriptor = (int)strtol(name, &end, 10);
    struct stat ours, theirs;
    bool is_ours = end != name && !*end && is_descriptor(target) && fstat(descriptor, &ours) == 0 &&
                   stat(target, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
                   ours.st_ino == theirs.st_ino;
    if (!is_ours)
        return fopen(path, "abe");
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    FILE *stream = copy < 0 ? NULL : fdopen(copy, "wb");
    if (copy >= 0 && !stream)
        close(copy);
    return stream;
}

bool ik_atomic_open(ik_atomic_file *file, const char *path) {
    struct stat existing;
    file->stream = NULL;
    file->draft[0] = '\0';
    if (!ik_atomic_resolve(path, file->target)) {
        file->stream = open_directly(path, file->target);
        return file->stream != NULL;
    }
    /* A rename would replace a read-only file without asking. */
    bool exists = stat(file->target, &existing) == 0;
    if (exists ? access(file->target, W_OK) != 0 : errno != ENOENT)
        return false;
    for (int attempt = 0; attempt < MOST_DRAFT_NAMES; attempt++) {
        snprintf(file->draft, sizeof file->draft, "%.*s.isokern-%d-%d", folder_length(file->target),
                 file->target, (int)getpid(), attempt);
        file->stream = fopen(file->draft, "wbxe");
        if (file->stream || errno != EEXIST)
            break;
    }
    if (file->stream && exists)
        fchmod(fileno(file->stream), existing.st_mode & 0777);
    return file->stream != NULL;
}

bool ik_atomic_sync(ik_atomic_file *file) {
    return fflush(file->stream) == 0 && !ferror(file->stream) &&
           (!file->draft[0] || fsync(fileno(file->stream)) == 0);
}

typedef struct old_name {
    char text[sizeof((ik_atomic_file *)0)->draft + 8];
} old_name;

static old_name old_name_of(const ik_atomic_file *file) {
    old_name name;
    snprintf(name.text, sizeof name.text, "%s-old", file->draft);
    return name;
}

static bool move_aside(const ik_atomic_file *file) {
    struct stat about;
    if (!file->draft[0])
        return true;
    if (lstat(file->target, &about) != 0)
        return errno == ENOENT;
    errno = EISDIR;
    return !S_ISDIR(about.st_mode) && rename(file->target, old_name_of(file).text) == 0;
}

ik_atomic_file *ik_atomic_replace(ik_atomic_file *const *files, size_t count) {
    size_t aside = 0, placed = 0, to_move = count > 1 ? count : 0;
    while (aside < to_move && move_aside(files[aside]))
        aside++;
    while (aside == to_move && placed < count &&
           (!files[placed]->draft[0] || rename(files[placed]->draft, files[placed]->target) == 0))
        placed++;
    int cause = errno;
    for (size_t i = 0; placed < count && i < placed; i++)
        if (files[i]->draft[0])
            unlink(files[i]->target);
    for (size_t i = 0; i < aside; i++) {
        if (files[i]->draft[0] && placed == count)
            unlink(old_name_of(files[i]).text);
        else if (files[i]->draft[0])
            rename(old_name_of(files[i]).text, files[i]->target);
    }
    for (size_t i = 0; i < placed; i++)
        files[i]->draft[0] = '\0';
    errno = cause;
    return placed == count ? NULL : files[aside < to_move ? aside : placed];
}

bool ik_atomic_commit(ik_atomic_file *file) {
    bool placed = ik_atomic_sync(file) && !ik_atomic_replace(&file, 1);
    ik_atomic_discard(file);
    return placed;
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
