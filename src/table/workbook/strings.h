/* A workbook's text: in a cell itself, or in the list that its cells share. */
#ifndef IK_TABLE_STRINGS_H
#define IK_TABLE_STRINGS_H

#include "table/workbook/package.h"

/* Gathers the text of the <t> and <v> elements in a string or a cell. All zeros is empty. */
typedef struct ik_string_reader {
    ik_text text;
    bool wanted, phonetic;
} ik_string_reader;

void ik_string_element(ik_string_reader *reader, const char *element, bool starts);
ik_status ik_string_characters(ik_string_reader *reader, const ik_package *package,
                               const char *bytes, size_t count);

/* Gives what was gathered, with escapes such as _x000D_ undone, and starts afresh. */
const char *ik_string_take(ik_string_reader *reader);

/* All zeros is empty. */
typedef struct ik_shared_strings {
    ik_text text; /* with a NUL after each */
    uint32_t *starts;
    size_t count, room;
} ik_shared_strings;

ik_status ik_read_shared_strings(ik_package *package, const char *part, ik_shared_strings *strings);

#endif
