#include "output.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int cannot_write(const output *out) {
    if (!out->path)
        return FAILED("cannot write to standard output: %s", strerror(errno));
    return FAILED("cannot write '%s': %s", out->path, strerror(errno));
}

int output_open(output *out, const char *path) {
    out->path = path && strcmp(path, "-") != 0 ? path : NULL;
    if (out->path && !ik_atomic_open(&out->file, path))
        return cannot_write(out);
    out->stream = out->path ? out->file.stream : stdout;
    return EXIT_OK;
}

int output_check(const output *out) {
    return stop_signal ? EXIT_FAILED : ferror(out->stream) ? cannot_write(out) : EXIT_OK;
}

int output_close(output *out, int status) {
    if (stop_signal)
        status = EXIT_FAILED;
    if (out->stream && out->path && status == EXIT_OK && !ik_atomic_commit(&out->file))
        status = cannot_write(out);
    ik_atomic_discard(&out->file);
    out->stream = NULL;
    return status;
}

int refuse_overwriting(const char *path, const char *input) {
    struct stat written, read;
    if (path && input && stat(path, &written) == 0 && stat(input, &read) == 0 &&
        S_ISREG(written.st_mode) && written.st_dev == read.st_dev && written.st_ino == read.st_ino)
        return BAD_INPUT("the output '%s' would replace the input '%s': choose another name", path,
                         input);
    return EXIT_OK;
}

/* A file's identity is its folder's and its name, once links are followed. */
static bool locate(const char *path, char resolved[PATH_MAX], struct stat *folder,
                   const char **name) {
    char scratch[PATH_MAX];
    if (stat(path, folder) == 0 && !S_ISREG(folder->st_mode))
        return false;
    if (!realpath(path, resolved))
        snprintf(resolved, PATH_MAX, "%s", path);
    const char *slash = strrchr(resolved, '/');
    *name = slash ? slash + 1 : resolved;
    return stat(dirname(memcpy(scratch, resolved, strlen(resolved) + 1)), folder) == 0;
}

bool same_destination(const char *a, const char *b) {
    if (strcmp(a, "-") == 0 || strcmp(b, "-") == 0)
        return strcmp(a, b) == 0;
    char path_a[PATH_MAX], path_b[PATH_MAX];
    struct stat folder_a, folder_b;
    const char *name_a, *name_b;
    return locate(a, path_a, &folder_a, &name_a) && locate(b, path_b, &folder_b, &name_b) &&
           folder_a.st_dev == folder_b.st_dev && folder_a.st_ino == folder_b.st_ino &&
           strcmp(name_a, name_b) == 0;
}
