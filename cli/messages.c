#include "command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char printable(char c) {
    return (unsigned char)c < ' ' || c == '\x7f' ? ' ' : c;
}

static char *held_error;

void hold_messages(char error[MESSAGE_BYTES]) {
    held_error = error;
}

void say(const char *label, const char *format, ...) {
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *c = text; *c; c++)
        *c = printable(*c);
    if (!held_error)
        fprintf(stderr, "isokern: %s: %s\n", label, text);
    else if (strcmp(label, "error") == 0)
        memcpy(held_error, text, strlen(text) + 1);
}

int check(ik_status status) {
    switch (status) {
    case IK_OK:
        return EXIT_OK;
    case IK_ERR_INTERRUPTED:
        return EXIT_FAILED; /* main says so */
    case IK_ERR_ARGUMENT:
    case IK_ERR_SHAPE:
    case IK_ERR_DTYPE:
    case IK_ERR_VALUE:
    case IK_ERR_FILE:
        return BAD_INPUT("%s", ik_last_error());
    default:
        return FAILED("%s", ik_last_error());
    }
}

int resize(void *pointer, size_t count, size_t size) {
    void *memory;
    memcpy(&memory, pointer, sizeof memory);
    memory = reallocarray(memory, count ? count : 1, size);
    if (!memory)
        return FAILED("out of memory: cannot allocate %.3g GiB",
                      (double)count * (double)size / (1 << 30));
    memcpy(pointer, &memory, sizeof memory);
    return EXIT_OK;
}

int print_json(json_t *value) {
    if (!value)
        return FAILED("the result cannot be written as JSON");
    json_dumpf(value, stdout, JSON_INDENT(2));
    json_decref(value);
    putchar('\n');
    return EXIT_OK;
}

int text_width(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

void print_text(const char *text, int width) {
    int padding = width - text_width(text);
    for (; *text; text++)
        putchar(printable(*text));
    printf("%*s", padding > 0 ? padding : 0, "");
}
