/* Reading one cell's text. */
#ifndef IK_TABLE_CELLS_H
#define IK_TABLE_CELLS_H

#include "core/status.h"

#include <isokern/schema.h>

#include <string.h>

/* Text that need not end in a NUL. Readers take from its front. */
typedef struct ik_span {
    const char *start, *end;
} ik_span;

static inline int ik_span_length(ik_span text) {
    return text.end - text.start < INT32_MAX ? (int)(text.end - text.start) : INT32_MAX;
}

/* For "%.*s" in a message: at most 60 bytes, of whole characters. */
int ik_span_shown(ik_span text);
#define IK_SHOW(text) ik_span_shown(text), (text).start

static inline char ik_peek(const ik_span *text) {
    return text->start < text->end ? *text->start : '\0';
}

static inline bool ik_is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool ik_is_letter(char c) {
    return (c | 32) >= 'a' && (c | 32) <= 'z';
}

/* Takes `word`, in either case if it is ASCII; `word` is in lower case. */
static inline bool ik_take(ik_span *text, const char *word) {
    const char *next = text->start;
    for (; *word; word++, next++)
        if (next == text->end || (ik_is_letter(*next) ? *next | 32 : *next) != *word)
            return false;
    text->start = next;
    return true;
}

/* Takes one space of any kind. */
bool ik_take_space(ik_span *text);

/* Without the spaces around it. NULL is empty. */
ik_span ik_trim(const char *cell);

/* Of trimmed text. */
bool ik_is_missing(ik_span text);

/* What two spellings may differ in and still be equal. Each level includes those before it. */
typedef enum ik_folding { IK_FOLD_CODING, IK_FOLD_CASE, IK_FOLD_NAME } ik_folding;

/* Orders trimmed texts by their folded characters. */
int ik_compare_folded(ik_span a, ik_span b, ik_folding folding);

typedef struct ik_number {
    double value;
    ik_span unit; /* empty if it has none */
} ik_number;

/* `mark` is the point or the comma. A value too large for a double comes back infinite. */
bool ik_read_number(ik_span text, ik_decimal_mark mark, ik_number *number);

/* `order` is not unknown. */
bool ik_read_date(ik_span text, ik_date_order order, double *days);

bool ik_read_time(ik_span text, double *hours);

#endif
