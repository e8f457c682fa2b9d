/* Reads a workbook twice, as split does. An input is the XML of its parts, with a form feed between
 * them, which is zipped with the right checksums: a wrong one would stop the reader at once. Then
 * every fourth archive is damaged as well. An input that starts with PK is an archive already. */
#include "fuzz.h"

#include <isokern/table.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#define STRINGS                                                                                  \
    "\f<sst><si><t>day</t></si><si><r><t>a,</t></r><r><t>\"_x000D_</t></r><rPh><t>x</t></rPh></" \
    "si></sst>"
#define STYLES                                                                                   \
    "\f<styleSheet><numFmts><numFmt numFmtId='164' formatCode='[h]:mm'/><numFmt numFmtId='165' " \
    "formatCode='[$-9]d\\-m \"x\"'/></numFmts><cellXfs><xf/><xf numFmtId='22'/><xf "             \
    "numFmtId='9'/><xf numFmtId='164'/><xf numFmtId='165'/></cellXfs></styleSheet>"
#define WORKBOOK "\f<workbook><workbookPr date1904='1'/><sheet name='A' r:id='a'/></workbook>"
#define LINKS "\f<R><R Id='a' Type='/worksheet' Target='s.xml'/></R>"
#define ROWS                                                                                      \
    "<w><sheetData><row r='2'><c t='s'><v>0</v></c><c r='C2' t='inlineStr'><is><t>y</t></is></c>" \
    "</row><row><c s='1'><v>45000.5</v></c><c t='s'><v>1</v></c><c s='2'><f>A1</f><v>0.3</v></c>" \
    "</row><row r='5'><c s='4'><v>59</v></c><c t='b'><v>1</v></c><c s='3'><v>-1.5</v></c></row>"  \
    "<row><c t='str'><v>Total</v></c><c "                                                         \
    "t='e'><v>#N/A</v></c><c><v>1e3</v></c></row></sheetData></w>"

const char *const fuzz_seeds[] = {
    ROWS STRINGS STYLES, ROWS STRINGS STYLES WORKBOOK LINKS,
    "<w><sheetData><row><c><v>1</v></c><c r='Z'><v>2</v></c></row></sheetData></w>", NULL};

const char *const fuzz_words[] = {"0",
                                  "9",
                                  "-",
                                  "e308",
                                  "99999",
                                  "XFD",
                                  "nan",
                                  " ",
                                  "%",
                                  "[",
                                  "\\",
                                  ";",
                                  "_x0000_",
                                  "_xD800_",
                                  "&#10;",
                                  "&quot;",
                                  "<row/>",
                                  "<c/>",
                                  "<si/>",
                                  "<xf/>",
                                  "<f/>",
                                  "<v>2</v>",
                                  "<t>#</t>",
                                  " s='3'",
                                  " t='s'",
                                  " r='70'",
                                  "../",
                                  "<!DOCTYPE a>",
                                  " state='hidden'",
                                  NULL};

long fuzz_accepted;

static void put(FILE *to, uint64_t value, int bytes) {
    fwrite(&value, 1, (size_t)bytes, to);
}

/* What a member's two headers share. */
static void put_fields(FILE *to, const char *name, const uint8_t *part, size_t size) {
    put(to, 10, 2), put(to, 0, 8);
    put(to, crc32_z(0, part, size), 4);
    put(to, size, 4), put(to, size, 4);
    put(to, strlen(name), 4);
}

static void put_archive(FILE *to, const uint8_t *data, size_t size) {
    static const char *const names[] = {
        "xl/s.xml",        "xl/sharedStrings.xml",       "xl/styles.xml",
        "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "_rels/.rels"};
    static const char *const defaults[] = {
        "\f",     "\f<sst/>", "\f<s/>",
        WORKBOOK, LINKS,      "\f<R><R Type='/officeDocument' Target='/xl/workbook.xml'/></R>"};
    enum { PARTS = sizeof names / sizeof *names };
    const uint8_t *parts[PARTS], *end = data + size;
    size_t sizes[PARTS], starts[PARTS];
    for (int i = 0; i < PARTS; i++) {
        const uint8_t *feed = data ? memchr(data, '\f', (size_t)(end - data)) : NULL;
        parts[i] = data ? data : (const uint8_t *)defaults[i] + 1;
        sizes[i] = data ? (size_t)((feed ? feed : end) - data) : strlen(defaults[i] + 1);
        data = feed ? feed + 1 : NULL;
        starts[i] = (size_t)ftell(to);
        fputs("PK\3\4", to);
        put_fields(to, names[i], parts[i], sizes[i]);
        fputs(names[i], to);
        fwrite(parts[i], 1, sizes[i], to);
    }
    long directory = ftell(to);
    for (int i = 0; i < PARTS; i++) {
        fputs("PK\1\2", to);
        put(to, 10, 2);
        put_fields(to, names[i], parts[i], sizes[i]);
        put(to, 0, 2), put(to, 0, 8), put(to, starts[i], 4);
        fputs(names[i], to);
    }
    long directory_end = ftell(to);
    fputs("PK\5\6", to);
    put(to, 0, 4), put(to, PARTS, 2), put(to, PARTS, 2);
    put(to, (uint64_t)(directory_end - directory), 4), put(to, (uint64_t)directory, 4),
        put(to, 0, 2);
}

/* Adds up all cells' checksums. */
static ik_status read_all(ik_table *table, uLong *checksum) {
    ik_table_info info = {.size = sizeof info};
    ik_status status = ik_table_describe(table, &info);
    for (int64_t count = 1; status == IK_OK && count;) {
        status = ik_table_read(table, 2, 1 << 20, &count);
        for (int64_t i = 0; i < count * info.columns; i++) {
            const char *cell = ik_table_cell(table, i / info.columns, i % info.columns);
            *checksum = crc32_z(*checksum, (const Bytef *)cell, strlen(cell) + 1);
        }
    }
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int file = -1;
    static char path[32];
    if (file < 0) {
        file = memfd_create("workbook", 0);
        snprintf(path, sizeof path, "/dev/fd/%d", file);
    }
    char *archive = NULL;
    size_t bytes = 0;
    bool zipped = size >= 2 && memcmp(data, "PK", 2) == 0;
    FILE *to = open_memstream(&archive, &bytes);
    if (zipped)
        fwrite(data, 1, size, to);
    else
        put_archive(to, size ? data : (const uint8_t *)"", size);
    fclose(to);
    uLong dice = crc32_z(0, data, size), first = 0, second = 0;
    if (!zipped && dice % 4 == 0)
        archive[bytes - 1 - (dice >> 10) % (dice & 4 ? bytes : 400)] = (char)(dice >> 2);
    if (ftruncate(file, 0) != 0 || pwrite(file, archive, bytes, 0) != (ssize_t)bytes)
        abort();
    free(archive);

    ik_table *table = NULL;
    ik_table_options options = {sizeof options, .sheet = size % 5 ? NULL : "a",
                                .skip = size % 7 == 0, .find_totals = 1, .rewindable = 1};
    ik_status status = ik_table_open(path, &options, &table);
    if (status == IK_OK)
        status = read_all(table, &first);
    if (status == IK_OK &&
        (ik_table_rewind(table) != IK_OK || read_all(table, &second) != IK_OK || first != second))
        abort();
    if (status != IK_OK && status != IK_ERR_FILE)
        abort();
    fuzz_accepted += status == IK_OK;
    ik_table_close(table);
    return 0;
}
