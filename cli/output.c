#include "output.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int cannot_write(const output *out) {
    if (!out->path)
        return FAILED("cannot write to standard output: %s", strerror(errno));
    return FAILED("cannot write '%s': %s", out->path, strerror(errno));
}

int output_open(output *out, const char *path) {
    out->path = path && strcmp(path, "-") != 0 ? path : NULL;
    if (out->path && !ik_atomic_open(&out->file, path))
        return stop_signal ? EXIT_FAILED : cannot_write(out);
    out->stream = out->path ? out->file.stream : stdout;
    out->is_terminal = isatty(fileno(out->stream));
    return EXIT_OK;
}

int output_check(const output *out) {
    return stop_signal ? EXIT_FAILED : ferror_unlocked(out->stream) ? cannot_write(out) : EXIT_OK;
}

static int place_all(output *outs, int64_t count) {
    ik_atomic_file **files = NULL;
    size_t listed = 0;
    TRY(allocate(&files, (size_t)count, sizeof(void *)));
    for (output *out = outs; out < outs + count; out++) {
        if (out->stream && !(out->path ? ik_atomic_sync(&out->file) : fflush(stdout) == 0))
            return stop_signal ? EXIT_FAILED : cannot_write(out);
        if (out->stream && out->path)
            files[listed++] = &out->file;
    }
    hold_signals(true);
    const ik_atomic_file *failed = stop_signal ? NULL : ik_atomic_replace(files, listed);
    int cause = errno;
    hold_signals(false);
    errno = cause;
    for (output *out = outs; out < outs + count; out++)
        if (failed == &out->file)
            return cannot_write(out);
    return stop_signal ? EXIT_FAILED : EXIT_OK;
}

int outputs_close(output *outs, int64_t count, int status) {
    if (status == EXIT_OK)
        status = stop_signal ? EXIT_FAILED : place_all(outs, count);
    for (int64_t i = 0; i < count; i++) {
        ik_atomic_discard(&outs[i].file);
        outs[i].stream = NULL;
    }
    return status;
}

/* ---- Users' text ---- */

void put_text(const output *out, const char *text, size_t length) {
    if (out->is_terminal)
        put_escaped_text(out->stream, text, length, true);
    else
        fwrite_unlocked(text, 1, length, out->stream);
}

/* Spaces are kept and any separator is quoted, so that no spreadsheet finds a formula where the
 * input had text. A formula in an exposed cell gets an apostrophe. */
void put_cell(const output *out, const char *cell, bool exposed) {
    const char *end = cell;
    while (*end >= '-' && *end != ';') /* most cells are numbers and words, which need no search */
        end++;
    if (!*end && !exposed && !out->is_terminal) {
        for (; cell < end; cell++)
            putc_unlocked(*cell, out->stream);
        return;
    }
    bool quoted = strpbrk(end, ",;\t\"\r\n");
    if (quoted)
        putc_unlocked('"', out->stream);
    if (exposed && *cell && strchr("=+-@", *cell) && cell[strspn(cell, "+-")] && cell[1] &&
        ik_cell_classify(cell) == IK_CELL_CATEGORY)
        putc_unlocked('\'', out->stream);
    for (const char *quote; quoted && (quote = strchr(cell, '"')); cell = quote + 1) {
        put_text(out, cell, (size_t)(quote + 1 - cell));
        putc_unlocked('"', out->stream);
    }
    put_text(out, cell, strlen(cell));
    if (quoted)
        putc_unlocked('"', out->stream);
}

/* ---- Which file a path is ---- */

bool is_replaced(const char *path) {
    char target[PATH_MAX];
    return strcmp(path, "-") != 0 && ik_atomic_resolve(path, target);
}

static bool identify(const char *path, int standard, struct stat *about) {
    return (strcmp(path, "-") == 0 ? fstat(standard, about) : stat(path, about)) == 0;
}

static bool are_one(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A terminal or a socket may be both read and written, and /dev/null written twice. */
static bool holds_data(const struct stat *about) {
    return S_ISREG(about->st_mode) || S_ISFIFO(about->st_mode) || S_ISBLK(about->st_mode);
}

int refuse_overwriting(const char *path, const char *input) {
    struct stat written, read;
    if (!path || !input || !identify(path, STDOUT_FILENO, &written) ||
        !identify(input, STDIN_FILENO, &read) || !holds_data(&written) || !are_one(&written, &read))
        return EXIT_OK;
    if (strcmp(path, "-") == 0)
        return BAD_INPUT("standard output is the input '%s': send it elsewhere", input);
    return BAD_INPUT("the output '%s' would replace the input '%s': choose another name", path,
                     input);
}

/* A file that does not exist yet is known by its folder and its name, once links are followed. */
static bool locate(const char *path, char target[PATH_MAX], struct stat *folder,
                   const char **name) {
    char scratch[PATH_MAX];
    if (strcmp(path, "-") == 0 || !ik_atomic_resolve(path, target))
        return false;
    const char *slash = strrchr(target, '/');
    *name = slash ? slash + 1 : target;
    return stat(dirname(memcpy(scratch, target, strlen(target) + 1)), folder) == 0;
}

bool same_destination(const char *a, const char *b) {
    char path_a[PATH_MAX], path_b[PATH_MAX];
    struct stat about_a, about_b;
    const char *name_a, *name_b;
    if (strcmp(a, "-") == 0 && strcmp(b, "-") == 0)
        return true;
    if (identify(a, STDOUT_FILENO, &about_a) && identify(b, STDOUT_FILENO, &about_b))
        return holds_data(&about_a) && are_one(&about_a, &about_b);
    return locate(a, path_a, &about_a, &name_a) && locate(b, path_b, &about_b, &name_b) &&
           are_one(&about_a, &about_b) && strcmp(name_a, name_b) == 0;
}
