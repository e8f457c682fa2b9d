/* The OpenQASM reader's contract and its use of memory. tests/fuzz/fuzz_qasm.c fuzzes it. */
#include "checking/checking.h"
#include "quantum/qasm/reader.h"

static const char sample[] =
    "include \"qelib1.inc\"; qreg a[5]; gate g(t) p, q { cu3(t, 2, 3) p, q; }"
    "h a; g(1) a[0], a[1]; c4x a[0], a[1], a[2], a[3], a[4];";

static void a_failed_allocation_leaks_nothing(void **state) {
    (void)state;
    int before = checking_live_resources(), nth = 0;
    for (ik_status status = IK_ERR_MEMORY; status != IK_OK;) {
        ik_quantum_circuit *circuit;
        checking_fail_allocation(++nth);
        status = ik_quantum_read_qasm(sample, sizeof sample - 1, &circuit, NULL);
        checking_fail_allocation(0);
        assert_int_equal(status, circuit ? IK_OK : IK_ERR_MEMORY);
        ik_quantum_circuit_destroy(circuit);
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
    ik_quantum_circuit *circuit;
    assert_int_equal(ik_quantum_read_qasm(text, (size_t)(at - text), &circuit, NULL), IK_OK);
    ik_quantum_circuit_destroy(circuit);
}

static void only_the_given_bytes_are_read(void **state) {
    (void)state;
    const char text[] = "qreg a[2]; qreg b[1];\nU(1, 2, 3) a[1]; oops";
    ik_quantum_circuit *circuit;
    int qubits = 0;
    assert_int_equal(ik_quantum_read_qasm(text, sizeof text - 5, &circuit, &qubits), IK_OK);
    assert_int_equal(qubits, 3);
    ik_quantum_circuit_destroy(circuit);
    assert_fails(ik_quantum_read_qasm(text, sizeof text - 3, &circuit, &qubits), IK_ERR_FILE,
                 "line 2: unknown gate 'oo'");
    assert_null(circuit);
    assert_fails(ik_quantum_read_qasm(NULL, 0, &circuit, NULL), IK_ERR_ARGUMENT, "text is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_allocation_leaks_nothing),
        cmocka_unit_test(the_deepest_expression_fits),
        cmocka_unit_test(only_the_given_bytes_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
