/* Tries each separator on the start of a file. */
#include "layout.h"

#include <ctype.h>
#include <string.h>

enum { SAMPLE_ROWS = 1000 };

/* A tie goes to the first: the rarer a character is inside cells, the more its presence means. */
static const char candidates[] = {'\t', ';', '|', ',', WIDE_SPACES, ANY_SPACES, NO_SEPARATOR};

bool is_filler(const grid *rows, int64_t row) {
    const grid_row *at = &rows->rows[row];
    bool ruled = at->filled == 0;
    if (strncmp(grid_cell(rows, row, 0), "```", 3) == 0 || *grid_cell(rows, row, 0) == '\x1a')
        return at->filled == 1;
    for (int64_t column = 0; column < at->filled; column++) {
        const char *cell = grid_cell(rows, row, column);
        if (cell[strspn(cell, "-=+:| ")])
            return false;
        ruled = ruled || strstr(cell, "---") || strstr(cell, "===");
    }
    return ruled;
}

bool is_commented(const grid *rows, int64_t row) {
    const char *cell = grid_cell(rows, row, 0);
    return cell[strspn(cell, " ")] == '#' && ik_cell_classify(cell) != IK_CELL_MISSING;
}

int64_t first_uncommented(const grid *rows) {
    int64_t row = 0;
    while (row + 1 < rows->row_count && is_commented(rows, row))
        row++;
    return row;
}

int cut_sample(sample start, char separator, grid *rows) {
    int64_t line = start.first_line, kept = 0;
    grid_clear(rows);
    for (size_t at = 0; at < start.length && kept < SAMPLE_ROWS;) {
        record next = scan_record(start.text + at, start.length - at, start.whole, separator);
        if (next.flaw != SOUND)
            break; /* and reading will say what is wrong */
        TRY(grid_add(rows, next, separator, line));
        if (is_filler(rows, rows->row_count - 1))
            grid_drop_last(rows);
        else
            kept += !is_commented(rows, rows->row_count - 1);
        at += next.length;
        line += next.lines;
    }
    return EXIT_OK;
}

static int64_t count_fitting(const grid *rows, int64_t first, int64_t columns) {
    int64_t fitting = 0;
    for (int64_t row = first; row < rows->row_count; row++)
        fitting += row_fits(&rows->rows[row], columns);
    return fitting;
}

/* By cells, not rows, so that a short table outweighs the notes above it. */
int64_t usual_width(const grid *rows, int64_t first) {
    int64_t best = 1, most = 0, tried = 0;
    for (int64_t row = first; row < rows->row_count && row < first + SAMPLE_ROWS; row++) {
        int64_t width = rows->rows[row].filled;
        if (width == tried)
            continue;
        tried = width;
        int64_t cells = width * count_fitting(rows, first, width);
        if (cells > most) {
            most = cells;
            best = width;
        }
    }
    return best;
}

/* Whether a cell looks like several that another separator would part. */
static bool looks_uncut(const char *cell, char separator) {
    bool prose = separator == '\t' || separator == ';' || separator == '|';
    size_t length = strlen(cell);
    if (length && strchr(",;", cell[length - 1]))
        return true;
    if (ik_cell_classify(cell) != IK_CELL_CATEGORY)
        return false;
    for (const char *c = cell + strspn(cell, " "); *c; c++) {
        if (*c != separator && strchr("\t;|,", *c) && !(prose && *c == ',' && c[1] == ' '))
            return true;
        if (*c == ' ' && c[1] && c[1] != ' ' &&
            (isdigit((unsigned char)c[-1]) || isdigit((unsigned char)c[1])))
            return true;
    }
    return false;
}

/* Pairs such as 1,5 are one column of numbers only if no header above them has a separator. */
static bool is_one_column(const grid *rows, int64_t first) {
    bool numbers = false, parted = false;
    for (int64_t row = first; row < rows->row_count; row++) {
        const char *cell = grid_cell(rows, row, 0);
        ik_cell_kind kind = ik_cell_classify(cell);
        numbers |= kind == IK_CELL_NUMBER;
        parted |= kind == IK_CELL_CATEGORY && strpbrk(cell, ",;\t|");
    }
    return !numbers || !parted;
}

/* The share of rows with the usual width, less the share of their cells that look uncut. */
static double merit(const grid *rows, char separator, int64_t width) {
    int64_t first = first_uncommented(rows);
    int64_t counted = 0, fitting = 0, uncut = 0;
    if (width == 1 && separator != NO_SEPARATOR && count_fitting(rows, first, 2) == 0)
        return -1;
    if (separator == NO_SEPARATOR && !is_one_column(rows, first))
        return -0.99; /* so only if nothing else parts the rows */
    for (int64_t row = first; row < rows->row_count; row++) {
        bool fits = row_fits(&rows->rows[row], width);
        counted += fits || !is_commented(rows, row);
        fitting += fits;
        for (int64_t column = 0; fits && column < width && column < MOST_COLUMNS; column++)
            uncut += looks_uncut(grid_cell(rows, row, column), separator);
    }
    return fitting ? (double)fitting / (double)counted - (double)uncut / (double)(fitting * width)
                   : -1;
}

static int try_candidates(sample start, grid *rows, char *separator) {
    double best = -1;
    int64_t best_width = 0;
    *separator = ',';
    for (size_t i = 0; i < sizeof candidates && (best < 1 || *separator == WIDE_SPACES); i++) {
        TRY(cut_sample(start, candidates[i], rows));
        int64_t width = usual_width(rows, first_uncommented(rows));
        double found = merit(rows, candidates[i], width);
        /* Where no cell has a space, later rows may well stand closer. */
        bool plainer = *separator == WIDE_SPACES && found == best && width == best_width;
        if (found > best || plainer) {
            best = found;
            best_width = width;
            *separator = candidates[i];
        }
    }
    return EXIT_OK;
}

int find_separator(sample start, char *separator) {
    grid rows = {0};
    int status = try_candidates(start, &rows, separator);
    grid_free(&rows);
    return status;
}
