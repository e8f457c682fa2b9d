#include "table/workbook/package.h"

#include <sys/stat.h>

/* Small pieces bound what one call can produce. The limits bound what expat holds. */
enum { PIECE = 1 << 13, DEEPEST = 64, LONGEST_TAG = 1 << 20, IGNORE_CASE = 2 };

/* minizip reads the stream that is open already, and leaves it so. */
static voidpf use_stream(voidpf stream, const void *path, int mode) {
    (void)path, (void)mode;
    return stream;
}

static int leave_open(voidpf opaque, voidpf stream) {
    (void)opaque, (void)stream;
    return 0;
}

ik_status ik_package_open(ik_package *package, const ik_input *input) {
    zlib_filefunc64_def functions;
    struct stat about;
    fill_fopen64_filefunc(&functions);
    functions.zopen64_file = use_stream;
    functions.zclose_file = leave_open;
    functions.opaque = input->stream;
    package->input = input;
    package->size = fstat(fileno(input->stream), &about) == 0 ? (uint64_t)about.st_size : 0;
    package->zip = unzOpen2_64("", &functions);
    return package->zip ? IK_OK
                        : IK_FAIL(IK_ERR_FILE,
                                  "%s is a workbook or a zip archive that is damaged or cut short",
                                  input->name);
}

void ik_package_close(ik_package *package) {
    XML_ParserFree(package->parser);
    if (package->zip)
        unzClose(package->zip);
}

ik_status ik_package_damaged(const ik_package *package, const char *cause) {
    return IK_FAIL(IK_ERR_FILE, "%s is a damaged workbook: in %s, %s", package->input->name,
                   package->part, cause);
}

bool ik_package_has(ik_package *package, const char *part) {
    return unzLocateFile(package->zip, part, IGNORE_CASE) == UNZ_OK;
}

/* ---- XML ---- */

static const char *without_prefix(const char *name) {
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *ik_xml_attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (strcmp(without_prefix(*attributes), name) == 0 && strncmp(*attributes, "xmlns", 5) != 0)
            return attributes[1];
    return "";
}

int64_t ik_xml_index(const char *text, int64_t limit) {
    char *end = NULL;
    long long value = strtoll(text, &end, 10);
    return end != text && !end[strspn(end, " \t\r\n")] && value >= 0 && value < limit ? value : -1;
}

static void note_event(ik_package *package, ik_status status) {
    package->fed_at_last_event = package->fed;
    if ((package->status = status) != IK_OK)
        XML_StopParser(package->parser, XML_FALSE);
}

static void on_start(void *user, const char *name, const char **attributes) {
    ik_package *package = user;
    if (package->status == IK_OK)
        note_event(package,
                   ++package->depth > DEEPEST
                       ? ik_package_damaged(package, "elements are nested too deeply")
                       : package->handler->start(package->user, without_prefix(name), attributes));
}

static void on_end(void *user, const char *name) {
    ik_package *package = user;
    package->depth--;
    if (package->status == IK_OK && package->handler->end)
        note_event(package, package->handler->end(package->user, without_prefix(name)));
}

static void on_text(void *user, const char *bytes, int count) {
    ik_package *package = user;
    if (package->status == IK_OK)
        note_event(package, package->handler->text
                                ? package->handler->text(package->user, bytes, (size_t)count)
                                : IK_OK);
}

/* The format forbids them, and their entities could expand without end. */
static void on_doctype(void *user, const char *name, const char *system, const char *public,
                       int has_subset) {
    (void)name, (void)system, (void)public, (void)has_subset;
    note_event(user, ik_package_damaged(user, "there is a document type declaration"));
}

/* ---- Parts ---- */

ik_status ik_part_open(ik_package *package, const char *part, const ik_xml_handler *handler,
                       void *user) {
    unz_file_info64 about;
    snprintf(package->part, sizeof package->part, "%s", part);
    if (!ik_package_has(package, part) ||
        unzGetCurrentFileInfo64(package->zip, &about, NULL, 0, NULL, 0, NULL, 0) != UNZ_OK)
        return IK_FAIL(IK_ERR_FILE, "%s is a damaged workbook: it lacks %s", package->input->name,
                       package->part);
    /* minizip unpacks no more than this size, even if it is a lie. */
    IK_TRY(ik_check_expansion(package->input->name, package->size, about.uncompressed_size));
    if ((about.flag & 1) || unzOpenCurrentFile(package->zip) != UNZ_OK)
        return ik_package_damaged(package, "the bytes are encrypted, or packed in an unusual way");
    XML_ParserFree(package->parser);
    package->parser = XML_ParserCreate(NULL);
    if (!package->parser)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while reading a workbook");
    package->handler = handler;
    package->user = user;
    package->depth = 0;
    package->fed = package->fed_at_last_event = 0;
    XML_SetUserData(package->parser, package);
    XML_SetElementHandler(package->parser, on_start, on_end);
    XML_SetCharacterDataHandler(package->parser, on_text);
    XML_SetStartDoctypeDeclHandler(package->parser, on_doctype);
    return IK_OK;
}

ik_status ik_part_continue(ik_package *package, bool *ended) {
    char bytes[PIECE];
    if (package->input->cancel && *package->input->cancel)
        return IK_FAIL(IK_ERR_INTERRUPTED, "interrupted");
    int count = unzReadCurrentFile(package->zip, bytes, sizeof bytes);
    *ended = count == 0;
    if (count < 0 || (*ended && unzCloseCurrentFile(package->zip) != UNZ_OK))
        return ik_package_damaged(package, "the bytes do not unpack to their checksum");
    package->fed += count;
    if (XML_Parse(package->parser, bytes, count, *ended) != XML_STATUS_OK)
        return package->status != IK_OK
                   ? package->status
                   : ik_package_damaged(package,
                                        XML_ErrorString(XML_GetErrorCode(package->parser)));
    return package->fed - package->fed_at_last_event > LONGEST_TAG
               ? ik_package_damaged(package, "a tag is longer than 1 MiB")
               : IK_OK;
}

ik_status ik_part_parse(ik_package *package, const char *part, const ik_xml_handler *handler,
                        void *user) {
    IK_TRY(ik_part_open(package, part, handler, user));
    for (bool ended = false; !ended;)
        IK_TRY(ik_part_continue(package, &ended));
    return IK_OK;
}
