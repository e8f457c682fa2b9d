/* The OpenQASM reader's tokens and messages. */
#include "quantum/qasm/reader.h"

#include <stdarg.h>
#include <stdio.h>

void qasm_report(qasm_reader *reader, int line, const char *format, ...) {
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    reader->status = line ? IK_FAIL(IK_ERR_FILE, "line %d: %s", line, message)
                          : IK_FAIL(IK_ERR_FILE, "%s", message);
}

bool qasm_out_of_memory(qasm_reader *reader) {
    reader->status = IK_FAIL(IK_ERR_MEMORY, "out of memory for an OpenQASM program");
    return false;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

static const char *skip_digits(const char *at) {
    while (is_digit(*at))
        at++;
    return at;
}

static const char *skip_number(const char *at) {
    at = skip_digits(at);
    if (*at == '.')
        at = skip_digits(at + 1);
    if ((*at | 32) != 'e')
        return at;
    const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
    return is_digit(*exponent) ? skip_digits(exponent) : at;
}

static const char *skip_blanks(qasm_reader *reader, const char *at) {
    for (bool in_comment = false; at < reader->end; at++) {
        if (*at == '\n' || (*at == '\r' && at[1] != '\n')) {
            reader->line++;
            in_comment = false;
        } else if (*at == '/' && at[1] == '/') {
            in_comment = true;
        } else if (!in_comment && *at != ' ' && *at != '\t' && *at != '\r') {
            break;
        }
    }
    return at;
}

bool qasm_advance(qasm_reader *reader) {
    const char *start = skip_blanks(reader, reader->at), *at = start;
    qasm_token_kind kind = QASM_SIGN;
    if (at == reader->end) {
        kind = QASM_END;
    } else if (is_letter(*at)) {
        kind = QASM_WORD;
        while (is_letter(*at) || is_digit(*at))
            at++;
    } else if (is_digit(*at) || (*at == '.' && is_digit(at[1]))) {
        kind = QASM_NUMBER;
        at = skip_number(at);
    } else if (*at == '"') {
        kind = QASM_STRING;
        at += 1 + strcspn(at + 1, "\"\r\n");
        if (*at++ != '"')
            return FAIL_AT(reader->line, "a quotation mark is not closed");
    } else if (*at > ' ' && *at <= '~') {
        at += *at == '-' && at[1] == '>' ? 2 : 1;
    } else {
        return FAIL_AT(reader->line, "the byte 0x%02x has no place in OpenQASM", *at & 0xff);
    }
    reader->previous_line = reader->token.line;
    reader->token = (qasm_token){kind, {start, (int)(at - start)}, reader->line};
    reader->at = at;
    return true;
}

bool qasm_is(const qasm_reader *reader, const char *text) {
    qasm_name name = reader->token.name;
    return *name.text == *text && strncmp(name.text, text, (size_t)name.length) == 0 &&
           !text[name.length];
}

int qasm_find_word(const qasm_reader *reader, const qasm_name *names, int count) {
    qasm_name word = reader->token.name;
    for (int i = 0; i < count; i++)
        if (names[i].length == word.length &&
            memcmp(names[i].text, word.text, (size_t)word.length) == 0)
            return i;
    return -1;
}

bool qasm_unexpected(qasm_reader *reader, const char *wanted) {
    /* What is missing at the end of a statement belongs to that statement's line. */
    bool is_end = reader->token.kind == QASM_END;
    int line = is_end || strcmp(wanted, "';'") == 0 ? reader->previous_line : reader->token.line;
    if (is_end)
        return FAIL_AT(line, "expected %s, but the file ends", wanted);
    return FAIL_AT(line, "expected %s, not '%.*s'", wanted, NAME(reader->token.name));
}

bool qasm_expect(qasm_reader *reader, const char *text) {
    if (qasm_is(reader, text))
        return qasm_advance(reader);
    char quoted[16];
    snprintf(quoted, sizeof quoted, "'%s'", text);
    return qasm_unexpected(reader, quoted);
}
