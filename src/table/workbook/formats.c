#include "table/workbook/formats.h"

#include "table/cells/cells.h"

#include <math.h>
#include <time.h>

enum { MOST_FORMATS = 1 << 16, MOST_STYLES = 1 << 20 };

/* ---- Styles ---- */

/* ECMA-376 fixes these, the East Asian and Thai ones too. */
static ik_format built_in_format(int64_t id) {
    static const struct {
        int first, last;
        ik_format format;
    } ranges[] = {
        {9, 10, IK_FORMAT_PERCENT},    {14, 17, IK_FORMAT_DATE},     {18, 21, IK_FORMAT_TIME},
        {22, 22, IK_FORMAT_DATE_TIME}, {27, 31, IK_FORMAT_DATE},     {32, 35, IK_FORMAT_TIME},
        {36, 36, IK_FORMAT_DATE},      {45, 47, IK_FORMAT_DURATION}, {50, 58, IK_FORMAT_DATE},
        {67, 68, IK_FORMAT_PERCENT},   {71, 74, IK_FORMAT_DATE},     {75, 76, IK_FORMAT_TIME},
        {77, 77, IK_FORMAT_DATE_TIME}, {78, 80, IK_FORMAT_DURATION}, {81, 81, IK_FORMAT_DATE}};
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        if (id >= ranges[i].first && id <= ranges[i].last)
            return ranges[i].format;
    return IK_FORMAT_NUMBER;
}

/* By the first section of a code such as [$-409]d\-mmm;@ or 0.0" kg". */
static ik_format format_of_code(const char *code) {
    bool day = false, month = false, clock = false, elapsed = false, percent = false,
         digits = false;
    for (ik_span rest = ik_trim(code); rest.start < rest.end && *rest.start != ';';) {
        if (ik_take(&rest, "general") || ik_take(&rest, "standard"))
            continue;
        char c = *rest.start++, letter = ik_is_letter(c) ? (char)(c | 32) : '\0';
        if (c == '"' || c == '[') {
            const char *close = strchrnul(rest.start, c == '"' ? '"' : ']');
            elapsed |= c == '[' && close > rest.start &&
                       rest.start + strspn(rest.start, "hmsHMS") == close;
            rest.start = close < rest.end ? close + 1 : rest.end;
        }
        rest.start += rest.start < rest.end && (c == '\\' || c == '_' || c == '*');
        day |= letter == 'd' || letter == 'y';
        month |= letter == 'm';
        clock |= letter == 'h' || letter == 's';
        percent |= c == '%';
        /* Some writers leave a unit unquoted, as in 0.0 ms. Only seconds have digits after them. */
        digits |= (c == '0' || c == '#' || c == '?') && !clock && !elapsed;
    }
    if (percent || digits)
        return percent ? IK_FORMAT_PERCENT : IK_FORMAT_NUMBER;
    if (elapsed)
        return IK_FORMAT_DURATION;
    if (clock)
        return day ? IK_FORMAT_DATE_TIME : IK_FORMAT_TIME;
    return day || month ? IK_FORMAT_DATE : IK_FORMAT_NUMBER;
}

typedef struct style_reader {
    ik_package *package;
    ik_text *styles;
    bool in_formats, in_cell_styles;
    unsigned char formats[MOST_FORMATS]; /* by their ids */
} style_reader;

static ik_status start_style(void *user, const char *element, const char **attributes) {
    style_reader *reader = user;
    if (reader->package->depth == 2) {
        reader->in_formats = strcmp(element, "numFmts") == 0;
        reader->in_cell_styles = strcmp(element, "cellXfs") == 0;
    }
    int64_t id = ik_xml_index(ik_xml_attribute(attributes, "numFmtId"), MOST_FORMATS);
    if (reader->in_formats && id >= 0)
        reader->formats[id] = format_of_code(ik_xml_attribute(attributes, "formatCode"));
    if (!reader->in_cell_styles || strcmp(element, "xf") != 0)
        return IK_OK;
    if (reader->styles->length == MOST_STYLES)
        return ik_package_damaged(reader->package, "there are over a million styles");
    return ik_text_repeat(reader->styles, (char)reader->formats[id < 0 ? 0 : id], 1);
}

ik_status ik_read_styles(ik_package *package, const char *part, ik_text *styles) {
    static const ik_xml_handler handler = {.start = start_style};
    style_reader reader = {package, styles, .in_formats = false};
    for (int id = 0; id < UINT8_MAX; id++)
        reader.formats[id] = built_in_format(id);
    return ik_part_parse(package, part, &handler, &reader);
}

/* ---- Values ---- */

enum { DAY_SECONDS = 86400, DAYS_TO_1970 = 25569, DAYS_TO_1904 = 1462, DAYS_TO_10000 = 2958466 };

/* Spreadsheets count a 29 February 1900 that never was. */
enum { FALSE_LEAP_DAY = 60 };

/* A time of day has no date, so a value past this is a date that its format hides. */
enum { LONGEST_TIME_DAYS = 366 };

static void put_clock(int64_t milliseconds, char *to, size_t room) {
    int seconds = (int)(milliseconds / 1000 % 3600), fraction = (int)(milliseconds % 1000);
    snprintf(to, room, fraction ? "%02" PRId64 ":%02d:%02d.%03d" : "%02" PRId64 ":%02d:%02d",
             milliseconds / 3600000, seconds / 60, seconds % 60, fraction);
}

static void put_date(int64_t milliseconds, bool with_time, char text[IK_FORMATTED_BYTES]) {
    const int64_t day = (int64_t)1000 * DAY_SECONDS;
    int64_t clock = (milliseconds % day + day) % day, serial = (milliseconds - clock) / day;
    struct tm date = {0};
    gmtime_r(&(time_t){(serial - DAYS_TO_1970) * DAY_SECONDS}, &date);
    int length = snprintf(text, IK_FORMATTED_BYTES, "%04d-%02d-%02d%s", date.tm_year + 1900,
                          date.tm_mon + 1, date.tm_mday, with_time || clock ? " " : "");
    if (with_time || clock)
        put_clock(clock, text + length, (size_t)(IK_FORMATTED_BYTES - length));
}

/* With the fewest digits that keep the value, since files hold 2.3 as 2.2999999999999998. */
static void put_number(double value, bool percent, char text[IK_FORMATTED_BYTES]) {
    locale_t before = uselocale(ik_plain_locale());
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, IK_FORMATTED_BYTES, "%.*g%s", digits, percent ? 100 * value : value,
                 percent ? "%" : "");
        if (percent || strtod(text, NULL) == value)
            break;
    }
    uselocale(before);
}

void ik_format_value(double value, ik_format format, bool from_1904,
                     char text[IK_FORMATTED_BYTES]) {
    if (format <= IK_FORMAT_PERCENT || !(fabs(value) < DAYS_TO_10000)) {
        put_number(value, format == IK_FORMAT_PERCENT, text);
    } else if (format == IK_FORMAT_DURATION ||
               (format == IK_FORMAT_TIME && value < LONGEST_TIME_DAYS)) {
        *text = '-';
        put_clock(llround(fabs(value) * 1000 * DAY_SECONDS), text + (value < 0),
                  IK_FORMATTED_BYTES - 1);
    } else {
        value += from_1904 ? DAYS_TO_1904 : value >= 1 && value < FALSE_LEAP_DAY;
        put_date(llround(value * 1000 * DAY_SECONDS), format != IK_FORMAT_DATE, text);
    }
}
