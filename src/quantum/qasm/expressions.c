/* OpenQASM's angles: parsed into postfix order, and evaluated for each use of a gate. */
#include "quantum/qasm/reader.h"

#include <math.h>
#include <stdlib.h>

static const struct {
    const char *name;
    double (*apply)(double);
} functions[] = {{"sin", sin},   {"cos", cos},   {"tan", tan},   {"exp", exp},  {"ln", log},
                 {"sqrt", sqrt}, {"asin", asin}, {"acos", acos}, {"atan", atan}};

enum { FUNCTION_COUNT = sizeof functions / sizeof *functions };

static bool sum(qasm_reader *reader, int depth);

static bool emit(qasm_reader *reader, char code, int index, double number) {
    return PUSH(reader->operators, (qasm_operator){code, index, number});
}

static bool bracketed(qasm_reader *reader, int depth) {
    return qasm_expect(reader, "(") && sum(reader, depth + 1) && qasm_expect(reader, ")");
}

static bool atom(qasm_reader *reader, int depth) {
    qasm_token token = reader->token;
    if (token.kind == QASM_NUMBER)
        return emit(reader, 'n', 0, strtod_l(token.name.text, NULL, reader->c_locale)) &&
               qasm_advance(reader);
    if (qasm_is(reader, "("))
        return bracketed(reader, depth);
    if (token.kind != QASM_WORD)
        return qasm_unexpected(reader, "a number");
    int index =
        qasm_find_word(reader, reader->formals, reader->defining ? reader->defining->angles : 0);
    if (index >= 0)
        return emit(reader, 'p', index, 0) && qasm_advance(reader);
    if (qasm_is(reader, "pi"))
        return emit(reader, 'n', 0, M_PI) && qasm_advance(reader);
    for (int i = 0; i < FUNCTION_COUNT; i++)
        if (qasm_is(reader, functions[i].name))
            return qasm_advance(reader) && bracketed(reader, depth) && emit(reader, 'f', i, 0);
    return FAIL("unknown name '%.*s' in an expression", NAME(token.name));
}

/* A power binds tighter than a sign before it, and groups to the right. */
static bool factor(qasm_reader *reader, int depth) {
    if (depth > QASM_MAX_NESTING)
        return FAIL("an expression is nested more than %d deep, the limit", QASM_MAX_NESTING);
    bool is_minus = qasm_is(reader, "-");
    if (is_minus || qasm_is(reader, "+"))
        return qasm_advance(reader) && factor(reader, depth + 1) &&
               (!is_minus || emit(reader, 'm', 0, 0));
    if (!atom(reader, depth))
        return false;
    return !qasm_is(reader, "^") ||
           (qasm_advance(reader) && factor(reader, depth + 1) && emit(reader, '^', 0, 0));
}

static bool chain(qasm_reader *reader, int depth, bool (*part)(qasm_reader *, int),
                  const char *sign, const char *other_sign) {
    if (!part(reader, depth))
        return false;
    while (qasm_is(reader, sign) || qasm_is(reader, other_sign)) {
        char code = *reader->token.name.text;
        if (!qasm_advance(reader) || !part(reader, depth) || !emit(reader, code, 0, 0))
            return false;
    }
    return true;
}

static bool product(qasm_reader *reader, int depth) {
    return chain(reader, depth, factor, "*", "/");
}

static bool sum(qasm_reader *reader, int depth) {
    return chain(reader, depth, product, "+", "-");
}

bool qasm_expression(qasm_reader *reader) {
    return sum(reader, 0);
}

static double combine(char code, double a, double b) {
    switch (code) {
    case '+':
        return a + b;
    case '-':
        return a - b;
    case '*':
        return a * b;
    case '/':
        return a / b;
    default:
        return pow(a, b);
    }
}

void qasm_evaluate(const qasm_operator *operators, int count, const double *parameters,
                   double *stack) {
    for (int i = 0, top = -1; i < count; i++) {
        qasm_operator next = operators[i];
        if (next.code == 'n' || next.code == 'p') {
            stack[++top] = next.code == 'n' ? next.number : parameters[next.index];
        } else if (next.code == 'm' || next.code == 'f') {
            stack[top] = next.code == 'm' ? -stack[top] : functions[next.index].apply(stack[top]);
        } else {
            top--;
            stack[top] = combine(next.code, stack[top], stack[top + 1]);
        }
    }
}
