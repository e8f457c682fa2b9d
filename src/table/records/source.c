#include "table/records/source.h"

#include <errno.h>

/* No encoding grows more than this on its way to UTF-8. */
enum { GROWTH = 12 };

static const char utf8_mark[] = "\xef\xbb\xbf", zip_signature[] = "PK\3\4";

typedef struct signature {
    const char *bytes;
    size_t length;
    const char *meaning;
} signature;

static const signature marks[] = {{utf8_mark, 3, "UTF-8"},         {"\xff\xfe\0\0", 4, "UTF-32LE"},
                                  {"\0\0\xfe\xff", 4, "UTF-32BE"}, {"\xff\xfe", 2, "UTF-16LE"},
                                  {"\xfe\xff", 2, "UTF-16BE"},     {0}};

static const signature other_formats[] = {
    {"\xd0\xcf\x11\xe0", 4,
     "an .xls workbook, or one with a password: save it as a plain .xlsx, or as CSV"},
    {"PAR1\x15", 5, "a Parquet file: export it as CSV"},
    {"ARROW1\0", 7, "an Arrow file: export it as CSV"},
    {"SQLite format 3", 16, "an SQLite database: export the table as CSV"},
    {"%PDF-", 5, "a PDF: export the table as CSV"},
    {"<?xml", 5, "XML: export the table as CSV"},
    {"\x1f\x8b", 2, "gzipped twice: pipe it through gunzip, and give - as the file"},
    {"BZh91AY", 7, "compressed: pipe it through bunzip2, and give - as the file"},
    {"\xfd\x37zXZ", 5, "compressed: pipe it through unxz, and give - as the file"},
    {"\x28\xb5\x2f\xfd", 4, "compressed: pipe it through unzstd, and give - as the file"},
    {0}};

static const char *recognise(const ik_source *in, const signature *known) {
    for (; known->bytes; known++)
        if (in->undecoded_bytes >= known->length &&
            memcmp(in->undecoded, known->bytes, known->length) == 0)
            return known->meaning;
    return NULL;
}

static ik_status read_chunk(ik_source *in) {
    size_t wanted = sizeof in->undecoded - in->undecoded_bytes, count = 0;
    IK_TRY(ik_input_read(&in->input, in->undecoded + in->undecoded_bytes, wanted, &count));
    in->undecoded_bytes += count;
    in->ended = count < wanted;
    return IK_OK;
}

/* The window ends where the text stops being valid. */
static ik_status refuse_bytes(const ik_source *in) {
    int64_t line = in->line;
    for (const char *c = ik_window(in); c < in->text.data + in->text.length; c++)
        line += *c == '\n' || (*c == '\r' && c[1] != '\n');
    const char *cure = in->declared ? "it is damaged or cut short, or has another encoding"
                       : memchr(in->undecoded, '\0', in->undecoded_bytes)
                           ? "it has NUL bytes, so it is no text, or needs --encoding utf-16le"
                           : "name its encoding, as in --encoding windows-1252 for Western Europe";
    return IK_FAIL(IK_ERR_FILE, "%s, line %" PRId64 ": the text is not valid %s; %s", in->name,
                   line, in->encoding, cure);
}

static bool is_ascii(const char *bytes, size_t count) {
    char all = 0;
    for (size_t i = 0; i < count; i++)
        all |= bytes[i];
    return !(all & 0x80);
}

static ik_status decode_chunk(ik_source *in) {
    ik_text *text = &in->text;
    size_t room = GROWTH * in->undecoded_bytes + GROWTH, left = in->undecoded_bytes;
    IK_TRY(IK_RESERVE(text->data, text->room, text->length + room + 1));
    char *from = in->undecoded, *to = text->data + text->length;
    if (!in->declared && is_ascii(from, left)) { /* it is its own UTF-8, and iconv is slow */
        to = mempcpy(to, from, left);
        left = 0;
    }
    /* A character may be cut at the end of a chunk. */
    bool valid = iconv(in->converter, &from, &left, &to, &room) != (size_t)-1 ||
                 (errno == EINVAL && !in->ended);
    if (in->ended) /* some converters hold a letter back, in case an accent follows */
        iconv(in->converter, NULL, NULL, &to, &room);
    *to = '\0';
    text->length = (size_t)(to - text->data);
    if (!valid)
        return refuse_bytes(in);
    memmove(in->undecoded, from, in->undecoded_bytes = left);
    return IK_OK;
}

ik_status ik_source_fill(ik_source *in, size_t bytes) {
    if (in->ended || ik_window_size(in) >= bytes)
        return IK_OK;
    memmove(in->text.data, ik_window(in), ik_window_size(in) + 1);
    in->text.length -= in->start;
    in->start = 0;
    while (!in->ended && in->text.length < bytes) {
        if (in->workbook) {
            IK_TRY(ik_workbook_read(in->workbook, &in->text, &in->ended));
        } else {
            IK_TRY(read_chunk(in));
            IK_TRY(decode_chunk(in));
        }
    }
    return IK_OK;
}

/* The first chunk has been read. */
static ik_status begin_text(ik_source *in) {
    IK_TRY(decode_chunk(in));
    in->marked = strncmp(in->text.data, utf8_mark, 3) == 0;
    while (strncmp(ik_window(in), utf8_mark, 3) == 0)
        in->start += 3;
    return IK_OK;
}

ik_status ik_source_open(ik_source *in, const char *path, const ik_table_options *options) {
    in->line = 1;
    IK_TRY(ik_text_add(&in->text, ""));
    IK_TRY(ik_input_open(&in->input, path, options));
    in->name = in->input.name;
    IK_TRY(read_chunk(in));
    if (in->undecoded_bytes >= 4 && memcmp(in->undecoded, zip_signature, 4) == 0) {
        IK_TRY(ik_input_make_file(&in->input, in->undecoded, in->undecoded_bytes));
        IK_TRY(ik_workbook_open(&in->input, options->sheet, &in->workbook));
        in->name = in->workbook->name;
        in->ended = false;
        return IK_OK;
    }
    if (recognise(in, other_formats))
        return IK_FAIL(IK_ERR_FILE, "%s is %s", in->name, recognise(in, other_formats));
    const char *encoding = recognise(in, marks) ? recognise(in, marks) : options->encoding;
    in->declared = encoding != NULL;
    encoding = encoding ? encoding : "UTF-8";
    /* iconv takes "" as the locale's encoding, and //IGNORE as leave to drop bytes. */
    if (!*encoding || strchr(encoding, '/') ||
        (intptr_t)(in->converter = iconv_open("UTF-8", encoding)) == -1)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "this system cannot read the encoding '%.60s'; iconv -l lists those it can",
                       encoding);
    in->encoding = encoding;
    return begin_text(in);
}

ik_status ik_source_rewind(ik_source *in) {
    in->start = in->text.length = in->undecoded_bytes = 0;
    in->text.data[0] = '\0';
    in->line = 1;
    in->ended = false;
    if (in->workbook)
        return ik_workbook_rewind(in->workbook);
    iconv(in->converter, NULL, NULL, NULL, NULL);
    IK_TRY(ik_input_rewind(&in->input));
    IK_TRY(read_chunk(in));
    return begin_text(in);
}

void ik_source_close(ik_source *in) {
    ik_workbook_close(in->workbook);
    ik_input_close(&in->input);
    if (in->encoding)
        iconv_close(in->converter);
    free(in->text.data);
}
