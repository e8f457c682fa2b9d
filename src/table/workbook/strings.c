#include "table/workbook/strings.h"

#include <utf8proc.h>

/* A spreadsheet's cell holds 32,767 characters. */
enum { LONGEST_STRING = 1 << 20, MOST_SHARED_BYTES = 256 << 20, ESCAPE_BYTES = 7 };

/* Japanese text may carry its pronunciation, which is no part of it. */
void ik_string_element(ik_string_reader *reader, const char *element, bool starts) {
    if (strcmp(element, "rPh") == 0)
        reader->phonetic = starts;
    reader->wanted =
        starts && !reader->phonetic && (*element == 't' || *element == 'v') && !element[1];
}

ik_status ik_string_characters(ik_string_reader *reader, const ik_package *package,
                               const char *bytes, size_t count) {
    if (reader->wanted && reader->text.length + count > LONGEST_STRING)
        return ik_package_damaged(package, "a cell is longer than the limit of 1 MiB");
    return reader->wanted ? ik_text_append(&reader->text, bytes, count) : IK_OK;
}

/* 0 if there is none here. */
static int32_t escaped_character(const char *at) {
    bool escape = at[0] == '_' && at[1] == 'x' && strspn(at + 2, "0123456789abcdefABCDEF") == 4 &&
                  at[6] == '_';
    int32_t code = escape ? (int32_t)strtol(at + 2, NULL, 16) : 0;
    return utf8proc_codepoint_valid(code) ? code : 0;
}

const char *ik_string_take(ik_string_reader *reader) {
    if (!reader->text.length)
        return "";
    reader->text.length = 0;
    char *to = reader->text.data;
    for (const char *from = to; *from;) {
        int32_t code = escaped_character(from);
        if (code)
            to += utf8proc_encode_char(code, (uint8_t *)to);
        else
            *to++ = *from;
        from += code ? ESCAPE_BYTES : 1;
    }
    *to = '\0';
    return reader->text.data;
}

/* ---- The shared list ---- */

typedef struct list_reader {
    const ik_package *package;
    ik_shared_strings *strings;
    ik_string_reader item;
} list_reader;

static ik_status start_in_list(void *user, const char *element, const char **attributes) {
    (void)attributes;
    ik_string_element(&((list_reader *)user)->item, element, true);
    return IK_OK;
}

static ik_status text_in_list(void *user, const char *bytes, size_t count) {
    list_reader *reader = user;
    return ik_string_characters(&reader->item, reader->package, bytes, count);
}

static ik_status end_in_list(void *user, const char *element) {
    list_reader *reader = user;
    ik_shared_strings *strings = reader->strings;
    ik_string_element(&reader->item, element, false);
    if (strcmp(element, "si") != 0)
        return IK_OK;
    if (strings->text.length + strings->count * sizeof *strings->starts > MOST_SHARED_BYTES)
        return IK_FAIL(IK_ERR_FILE,
                       "%s passes the limit of 256 MiB of distinct text: save the sheet as CSV",
                       reader->package->input->name);
    const char *item = ik_string_take(&reader->item);
    IK_TRY(IK_RESERVE(strings->starts, strings->room, strings->count + 1));
    strings->starts[strings->count++] = (uint32_t)strings->text.length;
    return ik_text_append(&strings->text, item, strlen(item) + 1);
}

ik_status ik_read_shared_strings(ik_package *package, const char *part,
                                 ik_shared_strings *strings) {
    static const ik_xml_handler handler = {start_in_list, end_in_list, text_in_list};
    list_reader reader = {package, .strings = strings};
    ik_status status = ik_part_parse(package, part, &handler, &reader);
    free(reader.item.text.data);
    return status;
}
