#include "table/bytes/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FREE_EXPANSION = 512 << 20, LARGEST_RATIO = 100, GZIP_ONLY = 16 + MAX_WBITS };

ik_status ik_check_expansion(const char *name, uint64_t packed, uint64_t unpacked) {
    if (unpacked <= FREE_EXPANSION || unpacked / LARGEST_RATIO <= packed)
        return IK_OK;
    return IK_FAIL(IK_ERR_FILE,
                   "%s expands past the limit of 512 MiB and 100 times its size; if it is sound, "
                   "unpack it or save it as CSV",
                   name);
}

static ik_status cannot_read(const ik_input *in) {
    return IK_FAIL(IK_ERR_FILE, "cannot read %s: %s", in->name, strerror(errno));
}

/* ---- A copy of a pipe ---- */

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static ik_status cannot_copy(const ik_input *in) {
    return IK_FAIL(IK_ERR_SYSTEM,
                   "cannot keep a copy of %s in %s: %s; set TMPDIR to a folder with room", in->name,
                   temporary_folder(), strerror(errno));
}

/* The copy has no name, so nothing is left behind however we end. */
static ik_status open_copy(ik_input *in) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/isokern-XXXXXX", temporary_folder());
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        return cannot_copy(in);
    unlink(path);
    in->copy = fdopen(descriptor, "w+b");
    if (!in->copy)
        close(descriptor);
    return in->copy ? IK_OK : cannot_copy(in);
}

static ik_status keep_copy(ik_input *in, const char *bytes, size_t count) {
    return !in->copy || (fwrite(bytes, 1, count, in->copy) == count && fflush(in->copy) == 0)
               ? IK_OK
               : cannot_copy(in);
}

/* ---- Reading ---- */

static ik_status read_ahead(ik_input *in) {
    in->zip.next_in = in->ahead;
    in->zip.avail_in = (uInt)fread(in->ahead, 1, sizeof in->ahead, in->stream);
    if (in->cancel && *in->cancel)
        return IK_FAIL(IK_ERR_INTERRUPTED, "interrupted");
    return ferror(in->stream) ? cannot_read(in) : IK_OK;
}

/* A file may hold several gzip members, and a tape's padding after them. */
static ik_status inflate_some(ik_input *in) {
    z_stream *zip = &in->zip;
    if (!in->within_member && *zip->next_in == 0) {
        zip->next_in++;
        zip->avail_in--;
        return IK_OK;
    }
    int result = inflate(zip, Z_NO_FLUSH);
    in->within_member = result != Z_STREAM_END;
    if (result == Z_MEM_ERROR)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while unpacking %s", in->name);
    if (result != Z_OK && result != Z_STREAM_END)
        return IK_FAIL(IK_ERR_FILE, "%s is a damaged gzip file: %s", in->name,
                       zip->msg ? zip->msg : "it is cut short");
    uLong packed = zip->total_in, unpacked = zip->total_out;
    if (result == Z_STREAM_END)
        inflateReset(zip);
    zip->total_in = packed;
    zip->total_out = unpacked;
    return IK_OK;
}

ik_status ik_input_read(ik_input *in, char *to, size_t wanted, size_t *count) {
    z_stream *zip = &in->zip;
    zip->next_out = (Bytef *)to;
    for (zip->avail_out = (uInt)wanted; zip->avail_out;) {
        if (!zip->avail_in)
            IK_TRY(read_ahead(in));
        if (!zip->avail_in && !in->within_member)
            break;
        if (in->gzipped) {
            IK_TRY(inflate_some(in));
            continue;
        }
        uInt bytes = zip->avail_in < zip->avail_out ? zip->avail_in : zip->avail_out;
        zip->next_out = mempcpy(zip->next_out, zip->next_in, bytes);
        zip->next_in += bytes;
        zip->avail_in -= bytes;
        zip->avail_out -= bytes;
    }
    *count = wanted - zip->avail_out;
    IK_TRY(ik_check_expansion(in->name, zip->total_in, zip->total_out));
    return keep_copy(in, to, *count);
}

ik_status ik_input_rewind(ik_input *in) {
    if (in->copy) {
        if (in->stream != stdin)
            fclose(in->stream);
        if (in->gzipped)
            inflateEnd(&in->zip);
        in->stream = in->copy;
        in->copy = NULL;
        in->start = 0;
        in->gzipped = false;
    }
    if (in->gzipped)
        inflateReset(&in->zip);
    in->zip.avail_in = 0;
    in->within_member = false;
    return fseeko(in->stream, in->start, SEEK_SET) == 0 ? IK_OK : cannot_read(in);
}

/* Unpacking alone is quick, so a file that starts out suspiciously dense is followed at once. */
static ik_status look_for_expansion(ik_input *in) {
    char bytes[IK_CHUNK];
    size_t count = 0;
    do
        IK_TRY(ik_input_read(in, bytes, sizeof bytes, &count));
    while (count &&
           (in->zip.total_in < IK_CHUNK || in->zip.total_out / LARGEST_RATIO > in->zip.total_in));
    return ik_input_rewind(in);
}

ik_status ik_input_open(ik_input *in, const char *path, const ik_table_options *options) {
    bool piped = strcmp(path, "-") == 0;
    struct stat about;
    in->name = piped ? "standard input" : path;
    in->cancel = options->cancel;
    in->stream = piped ? stdin : fopen(path, "rbe");
    if (!in->stream)
        return IK_FAIL(IK_ERR_FILE, "cannot open '%s': %s", path, strerror(errno));
    bool regular = fstat(fileno(in->stream), &about) == 0 && S_ISREG(about.st_mode);
    in->start = regular ? ftello(in->stream) : -1;
    if (!regular && options->rewindable)
        IK_TRY(open_copy(in));
    IK_TRY(read_ahead(in));
    if (in->zip.avail_in < 2 || memcmp(in->ahead, "\x1f\x8b", 2) != 0)
        return IK_OK;
    if (inflateInit2(&in->zip, GZIP_ONLY) != Z_OK)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while unpacking %s", in->name);
    in->gzipped = true;
    return regular ? look_for_expansion(in) : IK_OK;
}

ik_status ik_input_make_file(ik_input *in, const char *first, size_t count) {
    char bytes[IK_CHUNK];
    if (in->start == 0 && !in->gzipped)
        return IK_OK;
    if (!in->copy) {
        IK_TRY(open_copy(in));
        IK_TRY(keep_copy(in, first, count));
    }
    while (count)
        IK_TRY(ik_input_read(in, bytes, sizeof bytes, &count));
    return ik_input_rewind(in);
}

void ik_input_close(ik_input *in) {
    if (in->stream && in->stream != stdin)
        fclose(in->stream);
    if (in->copy)
        fclose(in->copy);
    if (in->gzipped)
        inflateEnd(&in->zip);
}
