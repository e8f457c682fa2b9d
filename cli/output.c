#include "output.h"

#include <errno.h>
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
