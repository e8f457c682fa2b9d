/* Finds a sheet, and what it needs, among a workbook's parts. */
#include "table/workbook/workbook.h"

#include "table/cells/cells.h"
#include "table/workbook/formats.h"

enum { MOST_SHEETS = 4096 };

static bool is_true(const char *text) {
    return strcmp(text, "1") == 0 || strcmp(text, "true") == 0;
}

static ik_status start_in_workbook(void *user, const char *element, const char **attributes) {
    ik_workbook *book = user;
    if (strcmp(element, "workbookPr") == 0)
        book->from_1904 |= is_true(ik_xml_attribute(attributes, "date1904"));
    if (strcmp(element, "calcPr") == 0)
        book->uncalculated = is_true(ik_xml_attribute(attributes, "fullCalcOnLoad"));
    if (strcmp(element, "sheet") != 0)
        return IK_OK;
    if (book->count == MOST_SHEETS)
        return ik_package_damaged(&book->package, "the sheets pass the limit of 4096");
    IK_TRY(IK_RESERVE(book->entries, book->room, book->count + 1));
    ik_sheet_entry *entry = &book->entries[book->count++];
    *entry = (ik_sheet_entry){
        .hidden = strcasestr(ik_xml_attribute(attributes, "state"), "hidden") != NULL};
    snprintf(entry->name, sizeof entry->name, "%s", ik_xml_attribute(attributes, "name"));
    snprintf(entry->id, sizeof entry->id, "%s", ik_xml_attribute(attributes, "id"));
    return IK_OK;
}

/* Of the main part's path, with its slash. */
static int folder_length(const ik_workbook *book) {
    const char *slash = strrchr(book->main_part, '/');
    return slash ? (int)(slash + 1 - book->main_part) : 0;
}

/* Where a relationship's target goes, if it is one that we need. */
static char *place_for(ik_workbook *book, const char *type, const char *id) {
    type = strrchr(type, '/') ? strrchr(type, '/') + 1 : type;
    for (size_t i = 0; strcmp(type, "worksheet") == 0 && i < book->count; i++)
        if (strcmp(book->entries[i].id, id) == 0)
            return book->entries[i].part;
    return strcmp(type, "officeDocument") == 0 && !*book->main_part ? book->main_part
           : strcmp(type, "styles") == 0                            ? book->styles_part
           : strcmp(type, "sharedStrings") == 0                     ? book->strings_part
                                                                    : NULL;
}

static ik_status start_relationship(void *user, const char *element, const char **attributes) {
    (void)element;
    ik_workbook *book = user;
    const char *target = ik_xml_attribute(attributes, "Target");
    char path[IK_PART_BYTES], *place = place_for(book, ik_xml_attribute(attributes, "Type"),
                                                 ik_xml_attribute(attributes, "Id"));
    bool from_root = *target == '/' || strncmp(target, "../", 3) == 0;
    snprintf(path, sizeof path, "%.*s%s", from_root ? 0 : folder_length(book), book->main_part,
             target + strspn(target, "./"));
    if (place)
        memcpy(place, path, strlen(path) + 1);
    return IK_OK;
}

static ik_status find_parts(ik_workbook *book) {
    static const ik_xml_handler relationships = {.start = start_relationship},
                                workbook = {.start = start_in_workbook};
    ik_package *package = &book->package;
    char path[2 * IK_PART_BYTES];
    if (ik_package_has(package, "_rels/.rels"))
        IK_TRY(ik_part_parse(package, "_rels/.rels", &relationships, book));
    else if (ik_package_has(package, "xl/workbook.xml"))
        snprintf(book->main_part, sizeof book->main_part, "xl/workbook.xml");
    if (strcasestr(book->main_part, ".xml"))
        IK_TRY(ik_part_parse(package, book->main_part, &workbook, book));
    if (!book->count)
        return IK_FAIL(IK_ERR_FILE,
                       "%s is a zip archive but no .xlsx workbook: unpack it, or if it is .ods, "
                       ".xlsb or .numbers, save it as .xlsx or CSV",
                       package->input->name);
    int folder = folder_length(book);
    snprintf(path, sizeof path, "%.*s_rels/%s.rels", folder, book->main_part,
             book->main_part + folder);
    return ik_part_parse(package, path, &relationships, book);
}

/* Those with cells, but for the one chosen. */
static void list_others(ik_workbook *book) {
    char *end = book->others;
    for (size_t i = 0, listed = 0; i < book->count && listed <= IK_SHEETS_TO_LIST; i++)
        if (i != book->chosen && *book->entries[i].part) {
            end = stpcpy(end, listed ? ", " : "");
            end += ++listed > IK_SHEETS_TO_LIST ? sprintf(end, "...")
                                                : sprintf(end, "'%s'", book->entries[i].name);
        }
}

/* Spreadsheets allow no two sheets whose names differ only in case. */
static ik_status choose_sheet(ik_workbook *book, const char *wanted) {
    const char *file = book->package.input->name;
    for (book->chosen = 0; book->chosen < book->count; book->chosen++) {
        const ik_sheet_entry *entry = &book->entries[book->chosen];
        if (*entry->part &&
            (wanted ? ik_compare_folded(ik_trim(entry->name), ik_trim(wanted), IK_FOLD_CASE) == 0
                    : !entry->hidden))
            break;
    }
    for (size_t i = 0; wanted && i < book->count; i++) /* but spaces may tell two apart */
        if (*book->entries[i].part && strcmp(book->entries[i].name, wanted) == 0)
            book->chosen = i;
    list_others(book);
    if (book->chosen == book->count && wanted)
        return IK_FAIL(IK_ERR_FILE, "%s has no sheet '%.100s'; it has %s", file, wanted,
                       book->others);
    if (book->chosen == book->count)
        return IK_FAIL(IK_ERR_FILE, "%s has no visible sheet of cells", file);
    snprintf(book->name, sizeof book->name, "%s (sheet '%s')", file,
             book->entries[book->chosen].name);
    return IK_OK;
}

ik_status ik_workbook_open(const ik_input *input, const char *sheet, ik_workbook **opened) {
    *opened = calloc(1, sizeof **opened);
    ik_workbook *book = *opened;
    if (!book)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while reading a workbook");
    IK_TRY(ik_package_open(&book->package, input));
    IK_TRY(find_parts(book));
    IK_TRY(choose_sheet(book, sheet));
    /* Some writers list these two without writing them, and others do the reverse. */
    const char *styles = *book->styles_part ? book->styles_part : "xl/styles.xml";
    const char *strings = *book->strings_part ? book->strings_part : "xl/sharedStrings.xml";
    if (ik_package_has(&book->package, styles))
        IK_TRY(ik_read_styles(&book->package, styles, &book->styles));
    if (ik_package_has(&book->package, strings))
        IK_TRY(ik_read_shared_strings(&book->package, strings, &book->strings));
    return ik_workbook_rewind(book);
}

void ik_workbook_close(ik_workbook *book) {
    if (!book)
        return;
    ik_package_close(&book->package);
    free(book->strings.text.data);
    free(book->strings.starts);
    free(book->styles.data);
    free(book->sheet.value.text.data);
    free(book->entries);
    free(book);
}
