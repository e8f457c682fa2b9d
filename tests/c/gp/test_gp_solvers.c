/* The solvers' interface, with right-hand sides and a diagonal that belong to no target. */
#include "checking/checking.h"
#include "gp/kernel/hyper.h"
#include "gp/solver/system.h"

#include <math.h>

enum { ROWS = 340, DIMS = 2, COLUMNS = 19, PARAMETERS = 2 };

static double x[ROWS * DIMS], diagonal[ROWS], b[ROWS * COLUMNS];
static const ik_device devices[] = {{IK_DEVICE_CUDA, 2}, {IK_DEVICE_CPU, 0}};

static int make_data(void **state) {
    (void)state;
    for (int i = 0; i < ROWS * DIMS; i++)
        x[i] = 2 * sin(1 + 0.37 * i * i);
    for (int i = 0; i < ROWS; i++)
        diagonal[i] = exp(3 * cos(0.91 * i * i) - 1);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        b[i] = sin(0.13 * i * i);
    return ik_set_num_threads(1);
}

static double entry(int i, int j) {
    double r = sqrt(3) * fabs(x[i * DIMS + 1] - x[j * DIMS + 1]);
    return 1.5 * (1 + r) * exp(-r) + (i == j) * diagonal[i];
}

typedef struct answers {
    double x[ROWS * COLUMNS], squares[COLUMNS], gram[COLUMNS * COLUMNS];
    double inverse_diagonal[ROWS], traces[PARAMETERS];
    ik_gp_determinant determinant;
} answers;

/* Opens the system on `first_rows`, and appends the rest in three parts. */
static void ask(const ik_gp_solver_methods *solver, int first_rows, answers *found) {
    ik_pool pool = {0};
    ik_gp_hyper hyper;
    ik_gp_device_set device_set = {0};
    ik_gp_options options = {sizeof options, .kernel = "1.5 * matern32(column=1)"};
    assert_ok(ik_gp_read_hyper(&pool, &options, &(ik_gp_inputs){.count = DIMS}, &hyper));
    assert_ok(ik_gp_device_set_open(&device_set, devices, 2, NULL));
    ik_gp_system system = {&device_set, hyper.kernel, first_rows,        x,
                           diagonal,    .tol = 1e-9,  .neighbours = ROWS};
    assert_ok(ik_gp_system_open(&system, solver));
    const int sizes[] = {first_rows + 1, first_rows + 34, ROWS};
    for (int i = 0; first_rows < ROWS && i < 3; i++)
        assert_ok(ik_gp_system_append(&system, sizes[i], x, diagonal));
    *found = (answers){
        .determinant = {found->inverse_diagonal, .traces = solver->slopes ? NULL : found->traces}};
    assert_ok(ik_gp_system_solve(&system, &(ik_gp_solve){COLUMNS, b, .x = found->x,
                                                         .squares = found->squares,
                                                         .gram = found->gram, .gram_weight = 2}));
    assert_ok(ik_gp_system_log_det(&system, &found->determinant));
    ik_gp_system_close(&system, IK_OK);
    ik_pool_release(&pool, ik_gp_device_set_close(&device_set, IK_OK));
}

static void check_solutions(const answers *found) {
    for (int c = 0; c < COLUMNS; c++) {
        double square = 0, with_first = 0;
        for (int i = 0; i < ROWS; i++) {
            double product = 0;
            for (int j = 0; j < ROWS; j++)
                product += entry(i, j) * found->x[j * COLUMNS + c];
            assert_true(fabs(product - b[i * COLUMNS + c]) < 1e-7);
            square += b[i * COLUMNS + c] * found->x[i * COLUMNS + c];
            with_first += b[i * COLUMNS] * found->x[i * COLUMNS + c];
        }
        assert_true(fabs(found->squares[c] - square) < 1e-6);
        assert_true(fabs(found->gram[c] - 2 * with_first) < 1e-6);
    }
}

static void all_solvers_solve_and_append(void **state) {
    (void)state;
    static answers exact, found;
    int before = checking_live_resources();
    ask(&ik_gp_cholesky, ROWS, &exact);
    const ik_gp_solver_methods *const solvers[] = {&ik_gp_cholesky, &ik_gp_iterative,
                                                   &ik_gp_state_space, &ik_gp_vecchia};
    for (int i = 0; i < 8; i++) {
        ask(solvers[i / 2], i % 2 ? 20 : ROWS, &found);
        check_solutions(&found);
        assert_true(fabs(found.determinant.logarithm - exact.determinant.logarithm) <
                    1e-9 + 4 * found.determinant.error);
        double slack = found.determinant.probes ? 0.15 : 1e-9;
        for (int k = 0; found.determinant.traces && k < PARAMETERS; k++)
            assert_true(fabs(found.traces[k] / exact.traces[k] - 1) < slack);
        for (int row = 0; row < ROWS; row++)
            assert_true(fabs(found.inverse_diagonal[row] / exact.inverse_diagonal[row] - 1) <
                        3 * slack);
    }
    assert_int_equal(checking_violations(), 0);
    assert_int_equal(checking_live_resources(), before);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(all_solvers_solve_and_append)};
    return cmocka_run_group_tests(tests, make_data, NULL);
}
