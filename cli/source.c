#include "source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* No encoding grows more than this on its way to UTF-8. */
enum { GROWTH = 4 };

typedef struct signature {
    const char *bytes;
    size_t length;
    const char *meaning;
} signature;

static const signature marks[] = {{"\xff\xfe\0\0", 4, "UTF-32LE"},
                                  {"\0\0\xfe\xff", 4, "UTF-32BE"},
                                  {"\xff\xfe", 2, "UTF-16LE"},
                                  {"\xfe\xff", 2, "UTF-16BE"},
                                  {0}};

static const signature other_formats[] = {
    {"PK\3\4", 4, "a workbook or a zip archive: save the sheet as CSV"},
    {"\xd0\xcf\x11\xe0", 4, "an Excel workbook: save the sheet as CSV"},
    {"\x1f\x8b", 2, "compressed: pipe it through gunzip, and give - as the file"},
    {"PAR1\x15", 5, "a Parquet file: export it as CSV"},
    {"%PDF-", 5, "a PDF: export the table as CSV"},
    {"<?xml", 5, "XML: export the table as CSV"},
    {0}};

static const char *recognise(const byte_source *in, const signature *known) {
    for (; known->bytes; known++)
        if (in->undecoded_bytes >= known->length &&
            memcmp(in->undecoded, known->bytes, known->length) == 0)
            return known->meaning;
    return NULL;
}

/* Without a mark, UTF-16 shows in the zero half of its digits and separators. */
static const char *guess_utf16(const byte_source *in) {
    size_t zeros[2] = {0, 0}, pairs = in->undecoded_bytes / 2;
    for (size_t i = 0; i < 2 * pairs; i++)
        zeros[i % 2] += in->undecoded[i] == '\0';
    if (2 * zeros[1] > pairs && 8 * zeros[0] < pairs)
        return "UTF-16LE";
    return 2 * zeros[0] > pairs && 8 * zeros[1] < pairs ? "UTF-16BE" : NULL;
}

static int read_chunk(byte_source *in) {
    char *free_part = in->undecoded + in->undecoded_bytes;
    size_t bytes = fread(free_part, 1, SOURCE_CHUNK - in->undecoded_bytes, in->stream);
    if (stop_signal)
        return EXIT_FAILED;
    if (ferror(in->stream))
        return BAD_INPUT("cannot read %s: %s", in->name, strerror(errno));
    if (in->copy && (fwrite(free_part, 1, bytes, in->copy) != bytes || fflush(in->copy) != 0))
        return FAILED("cannot keep a copy of %s: %s; set TMPDIR to a folder with room", in->name,
                      strerror(errno));
    in->undecoded_bytes += bytes;
    return EXIT_OK;
}

static int decode_chunk(byte_source *in) {
    char *from = in->undecoded, *to = in->data + in->end;
    size_t room = in->capacity - in->end;
    in->ended = feof(in->stream);
    if (!in->encoding) {
        to = mempcpy(to, from, in->undecoded_bytes);
        in->undecoded_bytes = 0;
    } else if (iconv(in->converter, &from, &in->undecoded_bytes, &to, &room) == (size_t)-1 &&
               (errno != EINVAL || in->ended)) {
        return BAD_INPUT(
            "%s is not valid %s: it is damaged or cut short, or needs another --encoding", in->name,
            in->encoding);
    }
    memmove(in->undecoded, from, in->undecoded_bytes);
    in->end = (size_t)(to - in->data);
    return EXIT_OK;
}

int source_fill(byte_source *in, size_t bytes) {
    if (in->ended || in->end - in->start >= bytes)
        return EXIT_OK;
    if (in->start)
        memmove(in->data, in->data + in->start, in->end - in->start);
    in->end -= in->start;
    in->start = 0;
    if (in->capacity < bytes + GROWTH * SOURCE_CHUNK) {
        in->capacity = bytes + GROWTH * SOURCE_CHUNK;
        TRY(resize(&in->data, in->capacity, 1));
    }
    while (!in->ended && in->end < bytes) {
        TRY(read_chunk(in));
        TRY(decode_chunk(in));
    }
    return EXIT_OK;
}

int source_open(byte_source *in, const char *path, const char *encoding) {
    bool piped = strcmp(path, "-") == 0;
    in->name = in->name ? in->name : piped ? "standard input" : path;
    in->stream = piped ? stdin : fopen(path, "rbe");
    if (!in->stream)
        return BAD_INPUT("cannot open '%s': %s", path, strerror(errno));
    TRY(resize(&in->undecoded, SOURCE_CHUNK, 1));
    TRY(read_chunk(in));
    if (recognise(in, other_formats))
        return BAD_INPUT("%s is %s", in->name, recognise(in, other_formats));
    if (!encoding)
        encoding = recognise(in, marks) ? recognise(in, marks) : guess_utf16(in);
    if (encoding && (intptr_t)(in->converter = iconv_open("UTF-8", encoding)) == -1)
        return BAD_INPUT("this system cannot read the encoding '%s'; iconv -l lists those it can",
                         encoding);
    in->encoding = encoding;
    TRY(source_fill(in, 3));
    in->marked = in->end >= 3 && memcmp(in->data, "\xef\xbb\xbf", 3) == 0;
    in->start = in->marked ? 3 : 0;
    return EXIT_OK;
}

void source_close(byte_source *in) {
    if (in->stream && in->stream != stdin)
        fclose(in->stream);
    if (in->encoding)
        iconv_close(in->converter);
    free(in->data);
    free(in->undecoded);
    *in = (byte_source){0};
}
