/* What every command shares: its arguments, its messages and its exit status. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <isokern/isokern.h>

#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Functions here and in the commands return one of these, having printed any message. */
enum { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_BAD_INPUT = 2 };

#define TRY(call)             \
    do {                      \
        int tried = (call);   \
        if (tried != EXIT_OK) \
            return tried;     \
    } while (0)

/* One line on standard error. Control codes in it are escaped. */
void say(const char *label, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* From now on prints nothing, and keeps the latest error in `error`. NULL prints again. */
enum { MESSAGE_BYTES = 2048 };
void hold_messages(char error[MESSAGE_BYTES]);

#define BAD_INPUT(...) (say("error", __VA_ARGS__), EXIT_BAD_INPUT)
#define FAILED(...) (say("error", __VA_ARGS__), EXIT_FAILED)
#define WARN(...) say("warning", __VA_ARGS__)
#define NOTE(...) say("note", __VA_ARGS__)

/* Reports a failed library call. */
int check(ik_status status);

/* The signal that asked us to stop, or 0. It serves as the library's cancel flag. After clean-up,
 * main ends the process with that signal. */
extern volatile sig_atomic_t stop_signal;

/* The first signal asks for a tidy stop, and breaks a blocked read. A second ends us at once, but
 * not while signals are held. */
void catch_signals(void);
void hold_signals(bool held);
void end_by_signal(void);

/* Zeros that last until the process ends. `pointer` is the address of the pointer to set. */
int allocate(void *pointer, size_t count, size_t size);
#define NEW(pointer, count) allocate(&(pointer), (size_t)(count), sizeof *(pointer))

/* realloc that reports its failure, for what grows or should be freed early. */
int resize(void *pointer, size_t count, size_t size);

/* A column of a schema; all zeros past the last. */
static inline ik_column column_at(const ik_schema *schema, int64_t index) {
    ik_column column = {.size = sizeof column};
    return ik_schema_column(schema, index, &column) == IK_OK ? column : (ik_column){0};
}

/* `text` may be NULL. */
static inline bool is_word(const char *text, const char *word) {
    return text && strcmp(text, word) == 0;
}

/* Prints and drops a JSON value. */
int print_json(json_t *value);

/* Writes text with each character that could steer a terminal as an escape, such as \u009b. Line
 * ends and tabs are kept if it `has_lines`, and else become spaces. */
void put_escaped_text(FILE *to, const char *text, size_t length, bool has_lines);

/* Prints a user's text so to standard output, padded to `width` characters. */
void print_text(const char *text, int width);
int text_width(const char *text);

/* ---- Arguments ---- */

/* Tables of these end with an empty entry. One whose name has no dash is a required positional,
 * unless its `value` names a flag that takes its place. */
typedef struct argument {
    const char *name;  /* "--output" or "DATA" */
    const char *value; /* the value's name in the help, or NULL for a switch */
    const char *help;
    const char **result; /* the text given; for a switch, its name */
    char letter;         /* the short form, or 0 */
} argument;

typedef struct invocation {
    const char *name, *summary; /* of the command */
    int count;
    char **words; /* after the command's name */
} invocation;

/* With --help, prints the help and exits. */
int parse_arguments(const invocation *call, const argument *arguments);

/* NULL gives 0. */
int parse_seed(const char *text, uint64_t *seed);

/* A finite number. */
int parse_number(const char *flag, const char *text, double *number);

/* A whole number from `least` to `most`. */
int parse_count(const char *flag, const char *text, int64_t least, int64_t most, int64_t *count);

/* The place of `text` among `choices`, which end with NULL. NULL gives -1. */
int parse_choice(const char *flag, const char *text, const char *const *choices, int *choice);

/* The items of a comma-separated list, which may be changed. NULL gives none. */
int split_list(const char *text, char ***items, int64_t *count);

/* "all" or a list. NULL gives the GP's default device, with
 * its warning. */
int parse_devices(const char *text, int64_t rows, ik_device **devices, int64_t *count);

/* ---- The commands ---- */

int command_gp_fit(const invocation *call);
int command_gp_predict(const invocation *call);
int command_gp_show(const invocation *call);
int command_gp_update(const invocation *call);
int command_gp_suggest(const invocation *call);
int command_split(const invocation *call);
int command_qasm(const invocation *call);
int command_devices(const invocation *call);
int command_selftest(const invocation *call);

#endif
