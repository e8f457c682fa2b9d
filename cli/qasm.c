/* isokern qasm: the outcomes of an OpenQASM 2 circuit, in complex128 on the CPU. */
#include "command.h"

#include <errno.h>
#include <isokern/quantum.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SHOTS = 100000000, CHART_ROWS = 16, CHART_WIDTH = 40 };
static const double least_listed = 1e-12;

typedef struct simulation {
    const char *path;
    char *text;
    ik_quantum_circuit *circuit;
    int qubits;
    ik_quantum_plan *plan;
    int64_t outcomes, shots;
    double *values; /* probabilities, or with shots, counts */
} simulation;

/* Reads one byte past the limit at most, which the reader then refuses. */
static int read_text(simulation *run, FILE *file, size_t *length) {
    *length = 0;
    const size_t limit = IK_QUANTUM_MAX_QASM_BYTES;
    size_t room = 1 << 16;
    do {
        size_t wanted = room <= limit ? room : limit + 1;
        TRY(resize(&run->text, wanted, 1));
        *length += fread(run->text + *length, 1, wanted - *length, file);
        room *= 2;
        if (ferror(file))
            return stop_signal ? EXIT_FAILED
                               : BAD_INPUT("cannot read %s: %s", run->path, strerror(errno));
    } while (!feof(file) && *length <= limit);
    return EXIT_OK;
}

static int read_circuit(simulation *run) {
    bool is_piped = strcmp(run->path, "-") == 0;
    FILE *file = is_piped ? stdin : fopen(run->path, "rb");
    if (!file)
        return BAD_INPUT("cannot open %s: %s", run->path, strerror(errno));
    if (is_piped)
        run->path = "standard input";
    size_t length;
    int status = read_text(run, file, &length);
    if (!is_piped)
        fclose(file);
    TRY(status);
    ik_status read = ik_quantum_read_qasm(run->text, length, &run->circuit, &run->qubits);
    if (read != IK_ERR_FILE)
        return check(read);
    const char *cause = ik_last_error();
    return BAD_INPUT("%s%s %s", run->path, strncmp(cause, "line ", 5) == 0 ? "," : ":", cause);
}

static int find_probabilities(simulation *run) {
    int32_t wires[IK_QUANTUM_MAX_QUBITS];
    for (int wire = 0; wire < run->qubits; wire++)
        wires[wire] = wire;
    TRY(check(ik_quantum_add_probabilities(run->circuit, wires, run->qubits)));
    TRY(check(ik_quantum_compile(run->circuit, &run->plan)));
    run->outcomes = (int64_t)1 << run->qubits;
    ik_tensor out = ik_matrix(NULL, (ik_device){0}, IK_FLOAT64, 1, run->outcomes);
    ik_exec exec = {.size = sizeof exec};
    if (ik_quantum_forward_workspace(run->plan, NULL, NULL, &out, NULL, &exec.workspace_bytes) !=
        IK_OK)
        return BAD_INPUT("%s: %s", run->path, ik_last_error());
    TRY(NEW(run->values, run->outcomes));
    TRY(resize(&exec.workspace, exec.workspace_bytes, 1));
    out.data = run->values;
    ik_status status = ik_quantum_forward(&exec, run->plan, NULL, NULL, &out, NULL);
    free(exec.workspace);
    return check(status);
}

static int count_shots(simulation *run, uint64_t seed) {
    int64_t *drawn = NULL;
    TRY(NEW(drawn, run->shots));
    ik_tensor probabilities = ik_matrix(run->values, (ik_device){0}, IK_FLOAT64, 1, run->outcomes);
    ik_tensor outcomes = ik_matrix(drawn, (ik_device){0}, IK_INT64, 1, run->shots);
    TRY(check(ik_quantum_sample(&probabilities, seed, 0, &outcomes)));
    memset(run->values, 0, (size_t)run->outcomes * sizeof *run->values);
    for (int64_t shot = 0; shot < run->shots; shot++)
        run->values[drawn[shot]]++;
    return EXIT_OK;
}

typedef struct bit_string {
    char text[IK_QUANTUM_MAX_QUBITS + 1];
} bit_string;

static bit_string spell(const simulation *run, int64_t outcome) {
    bit_string bits = {""};
    for (int i = run->qubits - 1; i >= 0; i--, outcome >>= 1)
        bits.text[i] = (char)('0' + (outcome & 1));
    return bits;
}

/* Written as it goes: there may be billions of entries, and none holds a user's text. */
static void print_all(const simulation *run) {
    printf("{\n  \"qubits\": %d,\n  \"%s\": {", run->qubits,
           run->shots ? "counts" : "probabilities");
    const char *comma = "";
    for (int64_t outcome = 0; outcome < run->outcomes && !ferror(stdout); outcome++) {
        if (!(run->values[outcome] > least_listed))
            continue;
        printf("%s\n    \"%s\": %.17g", comma, spell(run, outcome).text, run->values[outcome]);
        comma = ",";
    }
    printf("\n  }\n}\n");
}

/* Likeliest first. Those that differ only by rounding stay in the order of their bits. */
static int find_likeliest(const simulation *run, int64_t *best, int64_t *listed) {
    int count = 0;
    *listed = 0;
    for (int64_t outcome = 0; outcome < run->outcomes; outcome++) {
        double value = run->values[outcome];
        if (!(value > least_listed))
            continue;
        ++*listed;
        int place = count;
        for (; place > 0 && value > run->values[best[place - 1]] * (1 + 1e-9); place--)
            best[place] = best[place - 1];
        best[place] = outcome;
        count += count < CHART_ROWS;
    }
    return count;
}

static void print_chart(const simulation *run) {
    int64_t best[CHART_ROWS + 1] = {0}, listed;
    int count = find_likeliest(run, best, &listed);
    double total = run->shots ? (double)run->shots : 1, rest = total;
    printf("%d qubit%s, %" PRId64 " outcome%s", run->qubits, run->qubits == 1 ? "" : "s", listed,
           listed == 1 ? "" : "s");
    if (run->shots)
        printf(" in %" PRId64 " shot%s", run->shots, run->shots == 1 ? "" : "s");
    printf("\n");
    for (int i = 0; i < count; i++) {
        double value = run->values[best[i]];
        printf("%s  %8.4f%%  ", spell(run, best[i]).text, 100 * value / total);
        if (run->shots)
            printf("%*.0f  ", (int)log10(total) + 1, value);
        for (long cell = lround(CHART_WIDTH * value / run->values[best[0]]); cell > 0; cell--)
            putchar('#');
        putchar('\n');
        rest -= value;
    }
    if (listed > count)
        printf("and %" PRId64 " more, with %.4f%% in all; --json lists them\n", listed - count,
               100 * fmax(rest, 0) / total);
}

/* The simulation has no cancel flag and leaves nothing to clean up, so a signal may end it. */
static void end_at_signals(void) {
    const int stops[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++)
        if (signal(stops[i], SIG_DFL) == SIG_IGN)
            signal(stops[i], SIG_IGN);
}

static int simulate(simulation *run, uint64_t seed, bool as_json) {
    TRY(read_circuit(run));
    end_at_signals();
    if (stop_signal)
        return EXIT_FAILED;
    TRY(find_probabilities(run));
    if (run->shots)
        TRY(count_shots(run, seed));
    (as_json ? print_all : print_chart)(run);
    return EXIT_OK;
}

int command_qasm(const invocation *call) {
    simulation run = {0};
    const char *shots_text = NULL, *seed_text = NULL, *json = NULL;
    const argument arguments[] = {
        {"FILE", NULL, "an OpenQASM 2 file, or - for standard input", &run.path, 0},
        {"--shots", "N", "count N samples instead of giving probabilities", &shots_text, 0},
        {"--seed", "N", "for the samples (default 0)", &seed_text, 0},
        {"--json", NULL, "print every outcome above 1e-12 as JSON", &json, 0},
        {0},
    };
    uint64_t seed;
    double shots = 0;
    TRY(parse_arguments(call, arguments));
    TRY(parse_seed(seed_text, &seed));
    if (shots_text) {
        TRY(parse_number("--shots", shots_text, &shots));
        if (shots < 1 || shots > MOST_SHOTS || shots != floor(shots))
            return BAD_INPUT("--shots must be a whole number from 1 to %d", MOST_SHOTS);
    }
    run.shots = (int64_t)shots;
    int status = simulate(&run, seed, json != NULL);
    ik_quantum_circuit_destroy(run.circuit);
    ik_quantum_plan_destroy(run.plan);
    free(run.text);
    return status;
}
