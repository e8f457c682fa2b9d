/* Fuzzes the OpenQASM reader, best under the sanitizers. ISOKERN_FUZZ_RUNS sets how long. */
#include "checking/checking.h"

// NOLINTBEGIN(bugprone-suspicious-include): the reader is part of the command, not the library
#include "../../cli/qasm_expand.c"
#include "../../cli/qasm_expressions.c"
#include "../../cli/qasm_library.c"
#include "../../cli/qasm_statements.c"
#include "../../cli/qasm_tokens.c"
// NOLINTEND(bugprone-suspicious-include)

static const char sample[] =
    "OPENQASM 2.0;\ninclude \"qelib1.inc\";\nqreg a[2];\nqreg b[3]; // two\ncreg c[2];\n"
    "opaque unknown(t) p;\ngate inner(t, u) p, q { rx(-t / 2 ^ u) p; barrier p, q; cx p, q; }\n"
    "gate outer(t) p, q, r { inner(sin(t), 1.5e-1) q, p; ccx p, q, r; U(t, 0, pi) r; }\n"
    "reset b;\nh a;\nouter((1 + .5) * ln(3)) a[0], b[1], b[2];\ncu3(1, 2, 3) b[0], a;\n"
    "c4x a[0], a[1], b[0], b[1], b[2];\nbarrier a, b;\nmeasure a -> c;\nt b[0];\n";

static const char *const pieces[] = {"(",       ")",     "[",
                                     "]",       "{",     "}",
                                     ",",       ";",     "->",
                                     "-",       "^",     "/",
                                     "\"",      "//",    "\n",
                                     "\r",      "0",     "7",
                                     "40",      ".",     "e",
                                     "1e999",   "pi",    "a",
                                     "b",       "c",     "p",
                                     "t",       "if",    "h ",
                                     "U",       "cx ",   "99999999999999999999",
                                     "gate ",   "qreg ", "creg ",
                                     "measure", "outer", "inner",
                                     "sqrt(",   "\xff",  "reset ",
                                     "include "};

static unsigned below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)((state >> 33) % limit);
}

/* Replaces a stretch with nothing, any byte, a piece of the language or another stretch. */
static size_t mutate(char *text, size_t length) {
    char byte = (char)below(256);
    const char *from = pieces[below(sizeof pieces / sizeof *pieces)];
    size_t added = strlen(from), at = below(length + 1), removed = below(4), kind = below(8);
    if (kind == 0)
        added = 0, removed = below(40);
    else if (kind == 1)
        from = &byte, added = 1;
    else if (kind == 2)
        from = sample + below(sizeof sample - 60), added = below(60);
    else if (kind == 3 && below(4) == 0)
        added = 0, removed = length;
    removed = removed < length - at ? removed : length - at;
    memmove(text + at + added, text + at + removed, length - at - removed);
    memcpy(text + at, from, added);
    return length + added - removed;
}

static double total_probability(const qasm_result *result) {
    ik_quantum_plan *plan;
    double shares[2];
    ik_tensor out = ik_matrix(shares, IK_HOST, IK_FLOAT64, 1, 2);
    ik_exec exec = {.size = sizeof exec};
    assert_ok(ik_quantum_add_probabilities(result->circuit, &(int32_t){0}, 1));
    assert_ok(ik_quantum_compile(result->circuit, &plan));
    shares[0] = shares[1] = 0.5;
    if (result->qubits <= 10) {
        assert_ok(ik_quantum_forward_workspace(plan, NULL, NULL, &out, &exec.workspace_bytes));
        exec.workspace = malloc(exec.workspace_bytes);
        assert_ok(ik_quantum_forward(&exec, plan, NULL, NULL, &out));
        free(exec.workspace);
    }
    ik_quantum_plan_destroy(plan);
    return shares[0] + shares[1];
}

static void any_text_is_run_or_refused(void **state) {
    (void)state;
    const char *wanted = getenv("ISOKERN_FUZZ_RUNS");
    long runs = wanted ? strtol(wanted, NULL, 10) : 20000, accepted = 0;
    int before = checking_live_resources();
    for (long run = 0; run < runs; run++) {
        char text[2 * sizeof sample];
        size_t length = sizeof sample - 1;
        memcpy(text, sample, length);
        for (unsigned changes = 1 + below(3); changes > 0; changes--)
            length = mutate(text, length);
        text[length] = 0;
        char *exact = checking_upload(0, text, length + 1);
        qasm_result result;
        ik_status status = qasm_read(exact, length, &result);
        if (status == IK_OK) {
            accepted++;
            assert_true(fabs(total_probability(&result) - 1) < 1e-12);
        } else {
            assert_int_equal(status, IK_ERR_FILE);
            assert_true(result.message[0] && !result.circuit);
            assert_in_range(result.line, result.qubits > 0, 40);
        }
        ik_quantum_circuit_destroy(result.circuit);
        checking_release(exact);
    }
    assert_int_equal(checking_live_resources(), before);
    assert_in_range(accepted, runs / 100, runs - runs / 2);
}

static void a_failed_allocation_leaks_nothing(void **state) {
    (void)state;
    int before = checking_live_resources(), nth = 0;
    for (ik_status status = IK_ERR_MEMORY; status != IK_OK;) {
        qasm_result result;
        checking_fail_allocation(++nth);
        status = qasm_read(sample, sizeof sample - 1, &result);
        checking_fail_allocation(0);
        assert_int_equal(status, result.circuit ? IK_OK : IK_ERR_MEMORY);
        ik_quantum_circuit_destroy(result.circuit);
        assert_int_equal(checking_live_resources(), before);
    }
    assert_true(nth > 50);
}

/* The expression that needs the most stack, at the limit of nesting. */
static void the_deepest_expression_fits(void **state) {
    (void)state;
    char text[8 * QASM_MAX_NESTING + 64], *at = stpcpy(text, "qreg q[1]; U(0, 0, ");
    for (int i = 0; i < QASM_MAX_NESTING; i++)
        at = stpcpy(at, "1+1*(");
    at = stpcpy(at, "1+1*1");
    for (int i = 0; i < QASM_MAX_NESTING; i++)
        at = stpcpy(at, ")");
    at = stpcpy(at, ") q;");
    qasm_result result;
    assert_int_equal(qasm_read(text, (size_t)(at - text), &result), IK_OK);
    ik_quantum_circuit_destroy(result.circuit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_text_is_run_or_refused),
        cmocka_unit_test(a_failed_allocation_leaks_nothing),
        cmocka_unit_test(the_deepest_expression_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
