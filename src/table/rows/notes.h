/* What a reader passed over or assumed, in sentences. */
#ifndef IK_TABLE_NOTES_H
#define IK_TABLE_NOTES_H

#include "table/records/records.h"

enum { IK_EXCERPT_BYTES = 64, IK_LINES_TO_SHOW = 3, IK_MOST_NOTES = 24, IK_NOTE_BYTES = 1024 };

/* The start of a line. */
typedef struct ik_excerpt {
    int64_t line;
    char text[IK_EXCERPT_BYTES];
} ik_excerpt;

void ik_take_excerpt(ik_excerpt *excerpt, ik_record from, int64_t line);

typedef enum ik_passed_kind {
    IK_PASSED_ABOVE,
    IK_PASSED_HEADER,
    IK_PASSED_COMMENT,
    IK_PASSED_LEGEND,
    IK_PASSED_EMPTY,
    IK_PASSED_KINDS
} ik_passed_kind;

/* All zeros is empty. */
typedef struct ik_notes {
    struct {
        int64_t count;
        ik_excerpt first[IK_LINES_TO_SHOW];
    } passed[IK_PASSED_KINDS];
    int count;
    char texts[IK_MOST_NOTES][IK_NOTE_BYTES];
    bool is_warning[IK_MOST_NOTES];
} ik_notes;

void ik_notes_pass(ik_notes *notes, ik_passed_kind kind, ik_record passed, int64_t line);

void ik_notes_add(ik_notes *notes, bool is_warning, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Adds a note for each kind of line that was passed over. */
void ik_notes_sum_up(ik_notes *notes, const char *name);

#endif
