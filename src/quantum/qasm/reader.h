/* What the parts of the OpenQASM reader share. A function that returns false has set the error
 * message and reader->status. */
#ifndef IK_QUANTUM_QASM_READER_H
#define IK_QUANTUM_QASM_READER_H

#include "quantum/compile/list.h"
#include "runtime/pool.h"

#include <isokern/quantum.h>
#include <locale.h>

enum {
    QASM_MAX_NESTING = 256, /* of an expression, and of gates within gates */
    QASM_MAX_ARGUMENTS = 1024,
    QASM_MAX_WORK = 1 << 27 /* calls, arguments and operators, once the gates are expanded */
};

typedef struct qasm_name {
    const char *text;
    int length;
} qasm_name;

/* For printf's "%.*s". */
#define NAME(name) ((name).length < 60 ? (name).length : 60), (name).text

typedef enum qasm_token_kind {
    QASM_END,
    QASM_WORD,
    QASM_NUMBER,
    QASM_STRING,
    QASM_SIGN
} qasm_token_kind;

typedef struct qasm_token {
    qasm_token_kind kind;
    qasm_name name;
    int line;
} qasm_token;

/* Expressions are kept in postfix order. */
typedef struct qasm_operator {
    char code; /* + - * / ^, or: n number, p parameter, m minus, f function */
    int index; /* of the parameter or function */
    double number;
} qasm_operator;

/* A whole register, or one of its bits. In a gate's body, one of its arguments. */
typedef struct qasm_operand {
    int first, count;
    bool is_register;
} qasm_operand;

typedef struct qasm_call {
    const struct qasm_symbol *gate;
    int line, repeats;
    int first_operator, operators; /* they leave the angles on the stack */
    int first_operand;
} qasm_call;

typedef enum qasm_symbol_kind { QASM_QREG, QASM_CREG, QASM_GATE, QASM_OPAQUE } qasm_symbol_kind;

typedef struct qasm_symbol {
    qasm_name name;
    struct qasm_symbol *older;
    qasm_symbol_kind kind;
    int first, count; /* a register's bits, or a gate's calls */

    int angles, qubits;
    const char *native; /* the simulator's name for it, if it has no body */
    bool is_adjoint, is_library, is_delay;
    int nesting;
    int64_t gates, work; /* once expanded, or just past the limit */
} qasm_symbol;

typedef struct qasm_reader {
    ik_quantum_circuit *circuit;
    int qubits;
    ik_status status;
    locale_t c_locale;    /* the host program's may have a decimal comma */
    const char *at, *end; /* the text has a zero at `end` */
    int line, previous_line;
    qasm_token token;

    ik_pool pool; /* for the text, the symbols and the stack */
    void *tree;   /* of symbols, for tsearch */
    qasm_symbol *newest;
    bool has_library, in_library;
    LIST(qasm_operator) operators;
    LIST(qasm_operand) operands;
    LIST(qasm_call) bodies, program;
    qasm_symbol total; /* the program's gates and work */
    uint64_t used, measured;

    /* While a gate is being defined. */
    qasm_symbol *defining;
    qasm_name formals[2 * QASM_MAX_ARGUMENTS]; /* its angles, then its qubits */
} qasm_reader;

/* ---- tokens.c ---- */

/* `line` is 0 for a fault of the whole text. */
void qasm_report(qasm_reader *reader, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define FAIL_AT(line, ...) (qasm_report(reader, line, __VA_ARGS__), false)
#define FAIL(...) FAIL_AT(reader->token.line, __VA_ARGS__)

bool qasm_out_of_memory(qasm_reader *reader);
#define PUSH(list, ...)                                                       \
    (LIST_RESERVE(list, 1) == IK_OK ? (LIST_PUSH(list) = (__VA_ARGS__), true) \
                                    : qasm_out_of_memory(reader))

bool qasm_advance(qasm_reader *reader);
bool qasm_is(const qasm_reader *reader, const char *text);
bool qasm_unexpected(qasm_reader *reader, const char *wanted);
bool qasm_expect(qasm_reader *reader, const char *text);

/* The place of the current word among `count` names, or -1. */
int qasm_find_word(const qasm_reader *reader, const qasm_name *names, int count);

/* ---- expressions.c ---- */

bool qasm_expression(qasm_reader *reader);
void qasm_evaluate(const qasm_operator *operators, int count, const double *parameters,
                   double *stack);

/* The stack that evaluating needs beside the results. */
enum { QASM_STACK = 3 * QASM_MAX_NESTING + 3 };

/* ---- library.c ---- */

typedef struct qasm_native {
    const char *name, *native;
    int angles, qubits;
    bool is_adjoint;
} qasm_native;

/* The first two, U and CX, need no include. An empty entry ends them. */
extern const qasm_native qasm_natives[];
extern const char qasm_library[];

/* ---- expand.c ---- */

bool qasm_expand(qasm_reader *reader);

#endif
