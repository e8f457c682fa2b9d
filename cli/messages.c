#include "command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Controls, line separators, and the marks that reorder the text after them. */
static bool steers_terminal(int32_t code) {
    const utf8proc_property_t *about = utf8proc_get_property(code);
    switch (about->bidi_class) {
    case UTF8PROC_BIDI_CLASS_LRE:
    case UTF8PROC_BIDI_CLASS_LRO:
    case UTF8PROC_BIDI_CLASS_RLE:
    case UTF8PROC_BIDI_CLASS_RLO:
    case UTF8PROC_BIDI_CLASS_PDF:
    case UTF8PROC_BIDI_CLASS_LRI:
    case UTF8PROC_BIDI_CLASS_RLI:
    case UTF8PROC_BIDI_CLASS_FSI:
    case UTF8PROC_BIDI_CLASS_PDI:
        return true;
    default:
        return about->category == UTF8PROC_CATEGORY_CC || about->category == UTF8PROC_CATEGORY_ZL ||
               about->category == UTF8PROC_CATEGORY_ZP;
    }
}

void put_escaped_text(FILE *to, const char *text, size_t length, bool has_lines) {
    for (const char *end = text + length; text < end;) {
        int32_t code = 0;
        utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)text, end - text, &code);
        bool spacing =
            code == '\t' || code == '\n' || (code == '\r' && text + 1 < end && text[1] == '\n');
        if (bytes < 1)
            fprintf(to, "\\x%02x", *text & 0xff);
        else if (spacing)
            putc(has_lines ? code : ' ', to);
        else if (steers_terminal(code))
            fprintf(to, "\\u%04x", (unsigned)code);
        else
            fwrite(text, 1, (size_t)bytes, to);
        text += bytes < 1 ? 1 : bytes;
    }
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
    /* In one write, so that the lines of several ranks do not mix. */
    char escaped[MESSAGE_BYTES] = "";
    FILE *to = fmemopen(escaped, sizeof escaped - 1, "w");
    if (to) {
        put_escaped_text(to, text, strlen(text), false);
        fclose(to);
    }
    if (!held_error)
        fprintf(stderr, "isokern: %s: %s\n", label, to ? escaped : "out of memory");
    else if (strcmp(label, "error") == 0)
        memcpy(held_error, escaped, sizeof escaped);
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

static int out_of_memory(size_t count, size_t size) {
    return FAILED("out of memory: cannot allocate %.3g GiB",
                  (double)count * (double)size / (1 << 30));
}

int resize(void *pointer, size_t count, size_t size) {
    void *memory;
    memcpy(&memory, pointer, sizeof memory);
    memory = reallocarray(memory, count ? count : 1, size);
    if (!memory)
        return out_of_memory(count, size);
    memcpy(pointer, &memory, sizeof memory);
    return EXIT_OK;
}

/* The blocks stay linked, so that a leak checker sees them as in use. */
int allocate(void *pointer, size_t count, size_t size) {
    static struct block {
        struct block *older;
        max_align_t items[];
    } *volatile newest;
    struct block *added =
        count <= PTRDIFF_MAX / size ? calloc(1, sizeof *added + count * size) : NULL;
    if (!added)
        return out_of_memory(count, size);
    added->older = newest;
    newest = added;
    memcpy(pointer, &(void *){added->items}, sizeof(void *));
    return EXIT_OK;
}

int print_json(json_t *value) {
    char *text = json_dumps(value, JSON_INDENT(2));
    json_decref(value);
    if (!text)
        return FAILED("the result cannot be written as JSON");
    put_escaped_text(stdout, text, strlen(text), true); /* its escapes are JSON's too */
    free(text);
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
    put_escaped_text(stdout, text, strlen(text), false);
    printf("%*s", padding > 0 ? padding : 0, "");
}
