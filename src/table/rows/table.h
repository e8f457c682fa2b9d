/* An open table's insides. */
#ifndef IK_TABLE_TABLE_H
#define IK_TABLE_TABLE_H

#include "table/records/source.h"
#include "table/rows/totals.h"

struct ik_table {
    ik_table_options options;
    ik_source source;
    ik_layout layout;
    ik_text path, name_text, header_text;
    const char **names, **header;
    ik_excerpt header_excerpt;

    ik_grid held;
    ik_record latest; /* behind the last row held */
    int64_t rows;
    bool after_gap;
    int64_t no_legend_before; /* a line */
    bool in_legend;

    bool finished; /* the first pass is over, so the notes are final */
    ik_notes notes;
    ik_totals *totals;
    int64_t first_kept, kept;
};

/* Scans the record at the start of the window, and leaves it there. It is empty at the end. */
ik_status ik_table_peek(ik_table *table, char separator, ik_record *record);

/* Moves the window past it. */
static inline void ik_table_take(ik_table *table, ik_record record) {
    table->source.start += record.length;
    table->source.line += record.lines;
}

/* The same, for a line that is no row. */
void ik_table_pass(ik_table *table, ik_passed_kind kind, ik_record record);

#endif
