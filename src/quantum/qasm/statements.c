/* OpenQASM's statements. They are checked and listed here; expand.c makes the circuit. */
#include "quantum/qasm/reader.h"

#include <search.h>

enum { MOST_CLASSICAL_BITS = 1 << 30 };

/* ---- Names ---- */

static bool is_gate(const qasm_symbol *symbol) {
    return symbol->kind == QASM_GATE || symbol->kind == QASM_OPAQUE;
}

/* Gates and registers may share a name, as in `qreg x[2]; x x;`. */
static int compare_symbols(const void *first, const void *second) {
    const qasm_symbol *a = first, *b = second;
    if (is_gate(a) != is_gate(b))
        return is_gate(a) - is_gate(b);
    if (a->name.length != b->name.length)
        return a->name.length - b->name.length;
    return memcmp(a->name.text, b->name.text, (size_t)a->name.length);
}

static const qasm_symbol *find(const qasm_reader *reader, qasm_symbol_kind kind) {
    const qasm_symbol key = {.name = reader->token.name, .kind = kind};
    qasm_symbol **found = tfind(&key, &reader->tree, compare_symbols);
    return found ? *found : NULL;
}

/* A file's own gate takes the place of the library's, since libraries differ in what they hold. */
static bool declare(qasm_reader *reader, qasm_symbol symbol, int line) {
    qasm_symbol *kept;
    if (IK_NEW(&reader->pool, kept, 1) != IK_OK)
        return qasm_out_of_memory(reader);
    *kept = symbol;
    kept->is_library = reader->in_library;
    kept->older = reader->newest;
    reader->newest = kept;
    qasm_symbol **place = tsearch(kept, &reader->tree, compare_symbols);
    if (!place)
        return qasm_out_of_memory(reader);
    if (*place != kept && !(*place)->is_library)
        return FAIL_AT(line, "'%.*s' is already defined", NAME(symbol.name));
    *place = kept;
    return true;
}

static bool read_word(qasm_reader *reader, qasm_name *name) {
    *name = reader->token.name;
    return reader->token.kind == QASM_WORD ? qasm_advance(reader)
                                           : qasm_unexpected(reader, "a name");
}

/* "[3]". One that is too large stays too large. */
static bool read_index(qasm_reader *reader, int64_t *value) {
    if (!qasm_expect(reader, "["))
        return false;
    qasm_name digits = reader->token.name;
    if (reader->token.kind != QASM_NUMBER ||
        strspn(digits.text, "0123456789") != (size_t)digits.length)
        return qasm_unexpected(reader, "a whole number");
    *value = strtoll(digits.text, NULL, 10);
    return qasm_advance(reader) && qasm_expect(reader, "]");
}

/* Items between commas. */
static bool read_list(qasm_reader *reader, bool (*item)(qasm_reader *), int *count) {
    for (*count = 1; item(reader); ++*count) {
        if (!qasm_is(reader, ","))
            return true;
        if (*count == QASM_MAX_ARGUMENTS)
            return FAIL("a list has more than %d items, the limit", QASM_MAX_ARGUMENTS);
        if (!qasm_advance(reader))
            return false;
    }
    return false;
}

/* The same in brackets, which may be empty or absent. */
static bool read_bracketed(qasm_reader *reader, bool (*item)(qasm_reader *), int *count) {
    *count = 0;
    return !qasm_is(reader, "(") ||
           (qasm_advance(reader) && (qasm_is(reader, ")") || read_list(reader, item, count)) &&
            qasm_expect(reader, ")"));
}

/* ---- Registers ---- */

static bool read_register(qasm_reader *reader, qasm_symbol_kind kind) {
    int line = reader->token.line, *qubits = &reader->qubits;
    qasm_symbol symbol = {.kind = kind, .first = kind == QASM_QREG ? *qubits : 0};
    int64_t size = 0;
    if (!qasm_advance(reader) || !read_word(reader, &symbol.name) || !read_index(reader, &size))
        return false;
    if (kind == QASM_QREG && size > IK_QUANTUM_MAX_QUBITS - *qubits)
        return FAIL_AT(line, "'%.*s' makes too many qubits for memory: the limit is %d",
                       NAME(symbol.name), IK_QUANTUM_MAX_QUBITS);
    if (size < 1 || size > MOST_CLASSICAL_BITS)
        return FAIL_AT(line, "'%.*s' must have from 1 to %d bits", NAME(symbol.name),
                       MOST_CLASSICAL_BITS);
    symbol.count = (int)size;
    *qubits += kind == QASM_QREG ? symbol.count : 0;
    return declare(reader, symbol, line) && qasm_expect(reader, ";");
}

static bool read_bits(qasm_reader *reader, qasm_symbol_kind kind, qasm_operand *operand) {
    qasm_token token = reader->token;
    const qasm_symbol *symbol = find(reader, kind);
    if (token.kind != QASM_WORD)
        return qasm_unexpected(reader, "a register");
    if (!symbol || symbol->kind != kind)
        return FAIL("'%.*s' is not a %s register", NAME(token.name),
                    kind == QASM_QREG ? "quantum" : "classical");
    *operand = (qasm_operand){symbol->first, symbol->count, true};
    if (!qasm_advance(reader))
        return false;
    int64_t index = 0;
    if (!qasm_is(reader, "["))
        return true;
    if (!read_index(reader, &index))
        return false;
    if (index >= symbol->count)
        return FAIL_AT(token.line, "%.*s[%lld] is out of range: the register has %d",
                       NAME(token.name), (long long)index, symbol->count);
    *operand = (qasm_operand){symbol->first + (int)index, 1, false};
    return true;
}

static bool read_operand(qasm_reader *reader) {
    const qasm_symbol *gate = reader->defining;
    qasm_operand operand = {.count = 1};
    if (!gate)
        return read_bits(reader, QASM_QREG, &operand) && PUSH(reader->operands, operand);
    if (reader->token.kind != QASM_WORD)
        return qasm_unexpected(reader, "a qubit");
    operand.first = qasm_find_word(reader, reader->formals + gate->angles, gate->qubits);
    if (operand.first < 0)
        return FAIL("'%.*s' is not a qubit of the gate '%.*s'", NAME(reader->token.name),
                    NAME(gate->name));
    return PUSH(reader->operands, operand) && qasm_advance(reader);
}

static uint64_t bits_of(qasm_operand operand) {
    return (((uint64_t)1 << operand.count) - 1) << operand.first;
}

static bool refuse_measured(qasm_reader *reader, uint64_t qubits, qasm_name what, int line) {
    if (!(qubits & reader->measured))
        return true;
    int qubit = __builtin_ctzll(qubits & reader->measured);
    const qasm_symbol *owner = reader->newest;
    while (owner->kind != QASM_QREG || owner->first > qubit)
        owner = owner->older;
    return FAIL_AT(line,
                   "the gate '%.*s' comes after a measurement of %.*s[%d], so there is no "
                   "single final state",
                   NAME(what), NAME(owner->name), qubit - owner->first);
}

/* ---- Gates ---- */

static bool check_operands(qasm_reader *reader, qasm_call *call) {
    const qasm_operand *operands = reader->operands.items + call->first_operand;
    uint64_t qubits = 0;
    for (int i = 0, size = 0; i < call->gate->qubits; i++) {
        if (operands[i].is_register && size && operands[i].count != size)
            return FAIL_AT(call->line, "'%.*s' is given registers of different sizes",
                           NAME(call->gate->name));
        if (operands[i].is_register)
            call->repeats = size = operands[i].count;
        if (qubits & bits_of(operands[i]))
            return FAIL_AT(call->line, "'%.*s' is given one qubit twice", NAME(call->gate->name));
        qubits |= bits_of(operands[i]);
    }
    if (reader->defining || call->gate->is_delay) /* it may follow a measurement */
        return true;
    reader->used |= qubits;
    return refuse_measured(reader, qubits, call->gate->name, call->line);
}

static int64_t capped(int64_t value, int64_t limit) {
    return value > limit ? limit + 1 : value;
}

/* A definition may be too large, so long as nothing uses it. */
static bool count_call(qasm_reader *reader, const qasm_call *call) {
    const qasm_symbol *gate = call->gate;
    qasm_symbol *sum = reader->defining ? reader->defining : &reader->total;
    int64_t work = 1 + gate->work + gate->qubits + call->operators;
    sum->gates = capped(sum->gates + call->repeats * gate->gates, IK_QUANTUM_MAX_GATES);
    sum->work = capped(sum->work + call->repeats * work, QASM_MAX_WORK);
    if (reader->defining && gate->nesting >= sum->nesting)
        sum->nesting = gate->nesting + 1;
    if (sum->nesting > QASM_MAX_NESTING)
        return FAIL_AT(call->line, "gates are nested more than %d deep, the limit",
                       QASM_MAX_NESTING);
    if (reader->total.gates > IK_QUANTUM_MAX_GATES)
        return FAIL_AT(call->line, "the circuit expands to more than %d gates, the limit",
                       IK_QUANTUM_MAX_GATES);
    if (reader->total.work > QASM_MAX_WORK)
        return FAIL_AT(call->line, "expanding the gates takes more than %d steps, the limit",
                       QASM_MAX_WORK);
    return true;
}

static bool read_call(qasm_reader *reader) {
    qasm_name name = reader->token.name;
    qasm_call call = {find(reader, QASM_GATE), reader->token.line, 1, reader->operators.count, 0,
                      reader->operands.count};
    if (reader->token.kind != QASM_WORD)
        return qasm_unexpected(reader, reader->defining ? "a gate or '}'" : "a statement");
    if (!call.gate)
        return FAIL("unknown gate '%.*s'%s", NAME(name),
                    reader->has_library ? "" : ": the file does not include \"qelib1.inc\"");
    if (call.gate->kind == QASM_OPAQUE && !call.gate->is_delay)
        return FAIL("the gate '%.*s' is opaque, so it cannot be simulated", NAME(name));
    int angles, qubits;
    if (!qasm_advance(reader) || !read_bracketed(reader, qasm_expression, &angles) ||
        !read_list(reader, read_operand, &qubits) || !qasm_expect(reader, ";"))
        return false;
    if (angles != call.gate->angles || qubits != call.gate->qubits)
        return FAIL_AT(call.line, "'%.*s' takes %d angles and %d qubits, not %d and %d", NAME(name),
                       call.gate->angles, call.gate->qubits, angles, qubits);
    call.operators = reader->operators.count - call.first_operator;
    if (!check_operands(reader, &call) || !count_call(reader, &call))
        return false;
    return reader->defining ? PUSH(reader->bodies, call) : PUSH(reader->program, call);
}

static bool read_barrier(qasm_reader *reader) {
    int before = reader->operands.count, count;
    bool is_read =
        qasm_advance(reader) && (qasm_is(reader, ";") || read_list(reader, read_operand, &count));
    reader->operands.count = before;
    return is_read && qasm_expect(reader, ";");
}

static bool read_formal(qasm_reader *reader) {
    int *count = &reader->defining->count;
    if (qasm_find_word(reader, reader->formals, *count) >= 0)
        return FAIL("'%.*s' names two arguments", NAME(reader->token.name));
    return read_word(reader, &reader->formals[(*count)++]);
}

static bool read_signature_and_body(qasm_reader *reader, qasm_symbol *gate) {
    if (!qasm_advance(reader) || !read_word(reader, &gate->name) ||
        !read_bracketed(reader, read_formal, &gate->angles) ||
        !read_list(reader, read_formal, &gate->qubits))
        return false;
    if (gate->qubits > IK_QUANTUM_MAX_QUBITS)
        return FAIL("'%.*s' has too many qubits for memory: the limit is %d", NAME(gate->name),
                    IK_QUANTUM_MAX_QUBITS);
    if (gate->kind == QASM_OPAQUE) {
        gate->count = 0;
        return qasm_expect(reader, ";");
    }
    gate->first = reader->bodies.count;
    if (!qasm_expect(reader, "{"))
        return false;
    while (!qasm_is(reader, "}"))
        if (!(qasm_is(reader, "barrier") ? read_barrier : read_call)(reader))
            return false;
    gate->count = reader->bodies.count - gate->first;
    return qasm_advance(reader);
}

/* The gate gets its name only after its body, so it cannot call itself. */
static bool read_definition(qasm_reader *reader, qasm_symbol_kind kind) {
    int line = reader->token.line;
    qasm_symbol gate = {.kind = kind};
    reader->defining = &gate;
    bool is_read = read_signature_and_body(reader, &gate);
    reader->defining = NULL;
    /* Qiskit declares its delay as opaque. With no noise, it is a gate with an empty body. */
    gate.is_delay = is_read && kind == QASM_OPAQUE && gate.angles == 1 && gate.qubits == 1 &&
                    gate.name.length == 5 && memcmp(gate.name.text, "delay", 5) == 0;
    return is_read && declare(reader, gate, line);
}

/* ---- The rest ---- */

static bool read_measure(qasm_reader *reader) {
    int line = reader->token.line;
    qasm_operand qubits = {0}, bits = {0};
    if (!qasm_advance(reader) || !read_bits(reader, QASM_QREG, &qubits) ||
        !qasm_expect(reader, "->") || !read_bits(reader, QASM_CREG, &bits))
        return false;
    if (qubits.count != bits.count)
        return FAIL_AT(line, "measure is given %d qubits for %d bits", qubits.count, bits.count);
    reader->measured |= bits_of(qubits);
    return qasm_expect(reader, ";");
}

static bool read_reset(qasm_reader *reader) {
    int line = reader->token.line;
    qasm_operand qubits = {0};
    if (!qasm_advance(reader) || !read_bits(reader, QASM_QREG, &qubits))
        return false;
    if (bits_of(qubits) & reader->used)
        return FAIL_AT(line, "'reset' after a gate is not supported: it has no single final state");
    return qasm_expect(reader, ";");
}

static bool declare_natives(qasm_reader *reader, const qasm_native *native, int most) {
    for (; native->name && most-- > 0; native++) {
        qasm_symbol gate = {.name = {native->name, (int)strlen(native->name)},
                            .kind = QASM_GATE,
                            .angles = native->angles,
                            .qubits = native->qubits,
                            .native = native->native,
                            .is_adjoint = native->is_adjoint,
                            .gates = 1};
        if (!declare(reader, gate, reader->line))
            return false;
    }
    return true;
}

static bool read_library(qasm_reader *reader) {
    const char *at = reader->at, *end = reader->end;
    qasm_token token = reader->token;
    reader->has_library = reader->in_library = true;
    reader->at = qasm_library;
    reader->end = qasm_library + strlen(qasm_library);
    bool is_read = declare_natives(reader, qasm_natives + 2, INT32_MAX) && qasm_advance(reader);
    while (is_read && reader->token.kind != QASM_END)
        is_read = read_definition(reader, QASM_GATE);
    reader->in_library = false;
    reader->at = at, reader->end = end, reader->token = token;
    return is_read;
}

static bool read_include(qasm_reader *reader) {
    if (!qasm_advance(reader))
        return false;
    if (reader->token.kind != QASM_STRING)
        return qasm_unexpected(reader, "a file's name in quotation marks");
    if (!qasm_is(reader, "\"qelib1.inc\""))
        return FAIL("cannot include %.*s: only \"qelib1.inc\" is known", NAME(reader->token.name));
    return (reader->has_library || read_library(reader)) && qasm_advance(reader) &&
           qasm_expect(reader, ";");
}

static bool read_version(qasm_reader *reader) {
    if (!qasm_advance(reader))
        return false;
    if (!qasm_is(reader, "2.0") && !qasm_is(reader, "2"))
        return FAIL("this is OPENQASM %.*s, and only 2.0 is supported", NAME(reader->token.name));
    return qasm_advance(reader) && qasm_expect(reader, ";");
}

static bool read_statement(qasm_reader *reader) {
    if (qasm_is(reader, "qreg") || qasm_is(reader, "creg"))
        return read_register(reader, qasm_is(reader, "qreg") ? QASM_QREG : QASM_CREG);
    if (qasm_is(reader, "gate") || qasm_is(reader, "opaque"))
        return read_definition(reader, qasm_is(reader, "gate") ? QASM_GATE : QASM_OPAQUE);
    if (qasm_is(reader, "include"))
        return read_include(reader);
    if (qasm_is(reader, "barrier"))
        return read_barrier(reader);
    if (qasm_is(reader, "measure"))
        return read_measure(reader);
    if (qasm_is(reader, "reset"))
        return read_reset(reader);
    if (qasm_is(reader, "if"))
        return FAIL("'if' is not supported: a circuit with it has no single final state");
    return qasm_is(reader, ";") ? qasm_advance(reader) : read_call(reader);
}

static bool read_file(qasm_reader *reader, const char *text, size_t length) {
    char *terminated;
    if (!reader->c_locale || IK_NEW(&reader->pool, terminated, (int64_t)length + 1) != IK_OK)
        return qasm_out_of_memory(reader);
    reader->at = memcpy(terminated, text, length);
    reader->end = terminated + length;
    terminated[length] = 0;
    if (strncmp(reader->at, "\xef\xbb\xbf", 3) == 0)
        reader->at += 3;
    if (!declare_natives(reader, qasm_natives, 2) || !qasm_advance(reader) ||
        (qasm_is(reader, "OPENQASM") && !read_version(reader)))
        return false;
    while (reader->token.kind != QASM_END)
        if (!read_statement(reader))
            return false;
    return reader->qubits > 0 || FAIL_AT(0, "the file declares no qubits");
}

static void keep_symbol(void *symbol) {
    (void)symbol;
}

static void free_reader(qasm_reader *reader) {
    tdestroy(reader->tree, keep_symbol);
    ik_pool_release(&reader->pool, IK_OK);
    free(reader->operators.items);
    free(reader->operands.items);
    free(reader->bodies.items);
    free(reader->program.items);
    if (reader->c_locale)
        freelocale(reader->c_locale);
    ik_quantum_circuit_destroy(reader->circuit);
}

ik_status ik_quantum_read_qasm(const char *text, size_t length, ik_quantum_circuit **circuit,
                               int *qubits) {
    if (!circuit)
        return IK_FAIL(IK_ERR_ARGUMENT, "circuit is NULL");
    *circuit = NULL;
    if (!text)
        return IK_FAIL(IK_ERR_ARGUMENT, "text is NULL");
    if (length > IK_QUANTUM_MAX_QASM_BYTES)
        return IK_FAIL(IK_ERR_FILE, "the file is larger than %d MiB, the limit",
                       IK_QUANTUM_MAX_QASM_BYTES >> 20);
    qasm_reader reader = {
        .c_locale = newlocale(LC_ALL_MASK, "C", NULL), .line = 1, .token.line = 1};
    if (read_file(&reader, text, length) && qasm_expand(&reader)) {
        *circuit = reader.circuit;
        reader.circuit = NULL;
        if (qubits)
            *qubits = reader.qubits;
    }
    free_reader(&reader);
    return reader.status;
}
