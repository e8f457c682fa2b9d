/* The OpenQASM reader's use of memory. tests/fuzz/fuzz_qasm.c fuzzes it. */
#include "checking/checking.h"

// NOLINTBEGIN(bugprone-suspicious-include): the reader is part of the command, not the library
#include "../../cli/qasm_expand.c"
#include "../../cli/qasm_expressions.c"
#include "../../cli/qasm_library.c"
#include "../../cli/qasm_statements.c"
#include "../../cli/qasm_tokens.c"
// NOLINTEND(bugprone-suspicious-include)

static const char sample[] =
    "include \"qelib1.inc\"; qreg a[5]; gate g(t) p, q { cu3(t, 2, 3) p, q; }"
    "h a; g(1) a[0], a[1]; c4x a[0], a[1], a[2], a[3], a[4];";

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
        cmocka_unit_test(a_failed_allocation_leaks_nothing),
        cmocka_unit_test(the_deepest_expression_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
