/* Loads a model whose description and table of arrays are arbitrary but whose checksum is right,
 * since a wrong one stops the reader at once. An input is those two texts, parted by a line break.
 */
#include "fuzz.h"

#include <isokern/isokern.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DESCRIPTION(kernel)                                                                \
    "{\"rows\":2,\"inputs\":[\"d\",\"c=a\",\"c=B\"],\"target\":\"y\",\"normalized\":true," \
    "\"target_mean\":1,\"target_scale\":2,\"kernel\":" kernel ",\"noise\":0.1,"            \
    "\"solver_asked\":\"auto\",\"solver\":\"cholesky\",\"tol\":0.001,"                     \
    "\"log_marginal_likelihood\":-1,\"standard_error\":0,\"warnings\":{\"noise_at_floor\":true}"
#define PLAIN "[{\"outputscale\":1,\"factors\":[{\"kind\":\"rbf\"}]}]"
#define EXPRESSION                                                          \
    "{\"text\":\"k\",\"factors\":[{\"kind\":\"periodic\",\"columns\":[0]}," \
    "{\"kind\":\"linear\",\"columns\":[1,2]}],\"terms\":[[0,1],[1],[]]}"
#define COLUMNS                                                                      \
    ",\"columns\":[{\"name\":\"d\",\"kind\":\"date\",\"date_order\":\"day-first\"}," \
    "{\"name\":\"c\",\"kind\":\"category\",\"categories\":[\"a\",\"B\"]}]"
#define ADDITIONS                                                                                \
    ",\"kernel_text\":\"rbf\",\"fitted_count\":3,\"further_warnings\":[\"w\"],\"noise_column\":" \
    "\"v\""
#define OBSERVATION(likelihood, transform)                                                 \
    ",\"observation\":{\"likelihood\":\"" likelihood "\",\"transform\":\"" transform "\"," \
    "\"exponent\":0,\"unit\":1,\"freedom\":4,\"stretch\":0,\"excess\":0,\"widest\":0}"
#define WHOLE(outputs) \
    "{\"rows\":2,\"target\":\"y\",\"outputs\":\"" outputs "\",\"names\":[\"a\",\"b\"]"

// clang-format off
#define ARRAY(name, shape, offsets) \
    ",\"" name "\":{\"dtype\":\"F64\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define ROWS(owner) \
    ARRAY(owner "x", "2,3", "0,48") ARRAY(owner "y", "2", "48,64") ARRAY(owner "alpha", "2", "8,24") \
    ARRAY(owner "input_mean", "3", "0,24") ARRAY(owner "input_scale", "3", "8,32")
#define ARRAYS "}\n" ROWS("")
#define LENGTHSCALES ARRAY("kernel.0.0.lengthscale", "3", "16,40")
#define INNER(owner) ROWS(owner) ARRAY(owner "kernel.0.0.lengthscale", "3", "16,40")
#define COLUMN(name) ARRAY(name, "2", "8,24")

const char *const fuzz_seeds[] = {
    DESCRIPTION(PLAIN) ARRAYS LENGTHSCALES ARRAY("known_noise", "2", "0,16"),
    DESCRIPTION(PLAIN) COLUMNS ARRAYS LENGTHSCALES,
    DESCRIPTION(EXPRESSION) ARRAYS ARRAY("kernel.parameters", "6", "0,48"),
    DESCRIPTION(PLAIN) COLUMNS ADDITIONS ARRAYS LENGTHSCALES ARRAY("known_noise", "2", "0,16"),
    DESCRIPTION(PLAIN) OBSERVATION("poisson", "none") ARRAYS LENGTHSCALES COLUMN("observed")
        COLUMN("known_noise"),
    DESCRIPTION(PLAIN) OBSERVATION("heteroscedastic", "log") ",\"noise_model\":" DESCRIPTION(PLAIN) "}"
        ARRAYS LENGTHSCALES COLUMN("observed") COLUMN("noise_factor") INNER("noise_model."),
    WHOLE("classes") OBSERVATION("categorical", "none") ",\"parts\":[" DESCRIPTION(PLAIN)
        OBSERVATION("categorical", "none") "}]}\n" INNER("part.0.") COLUMN("part.0.known_noise")
        ARRAY("part.0.observed", "2", "96,112"),
    WHOLE("separate") ",\"parts\":[" DESCRIPTION(PLAIN) "}," DESCRIPTION(PLAIN) "}]}\n"
        INNER("part.0.") INNER("part.1."),
    WHOLE("correlated") ",\"parts\":[" DESCRIPTION(PLAIN) "}]}\n" INNER("part.0.")
        COLUMN("part.0.noise_factor") COLUMN("output_mean") COLUMN("output_scale")
        COLUMN("output_noise") ARRAY("loadings", "2,2", "0,32"),
    NULL};
// clang-format on

const char *const fuzz_words[] = {"0",
                                  "1",
                                  "3",
                                  "-",
                                  "e300",
                                  "e-300",
                                  " ",
                                  "99999999",
                                  ",0",
                                  ",\"a\"",
                                  "null",
                                  "[]",
                                  "\"cg\"",
                                  "\\u0000",
                                  "\\u00e9",
                                  "\"unit\":\"%\",",
                                  "9223372036854775807",
                                  NULL};

long fuzz_accepted;

enum { CHECKSUM_AT = 34, LARGEST = 1 << 16 };

static const double payload[] = {0.5, 1, 2, 3, 4, 5, -6, 7, 0, 1e308, 1e-308, -1e308, 0, 1};

static void sign(char *file, size_t size) {
    uint32_t crc = ~0U;
    for (size_t i = 0; i < size; i++) {
        crc ^= (unsigned char)file[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320U : 0);
    }
    char digits[9];
    snprintf(digits, sizeof digits, "%08x", ~crc);
    memcpy(file + CHECKSUM_AT, digits, 8);
}

static void use(ik_gp_model *model) {
    static const char *cells[IK_SCHEMA_MAX_INPUTS] = {"01/02/2024", "b", "3"};
    static double row[IK_SCHEMA_MAX_INPUTS];
    const ik_device cpu = {0};
    const ik_schema *schema = ik_gp_schema(model);
    static double results[2][IK_GP_MAX_OUTPUTS];
    ik_gp_summary summary = {.size = sizeof summary};
    size_t bytes = 0;
    if (ik_schema_encode(schema, NULL, cells, row) != IK_OK)
        memset(row, 0, sizeof row);
    ik_tensor x = ik_matrix(row, cpu, IK_FLOAT64, 1, ik_schema_inputs(schema));
    ik_gp_describe(model, &summary);
    ik_tensor out[2];
    for (int i = 0; i < 2; i++)
        out[i] = summary.outputs ? ik_matrix(results[i], cpu, IK_FLOAT64, 1, summary.output_count)
                                 : ik_vector(results[i], cpu, IK_FLOAT64, 1);
    ik_gp_predict(model, &x,
                  &(ik_gp_prediction){sizeof(ik_gp_prediction), .include_noise = 1, .mean = out,
                                      .deviation = out + 1});
    if (ik_gp_save_memory(model, NULL, 0, &bytes) != IK_OK)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data,
               *arrays = size < LARGEST ? memchr(text, '\n', size) : NULL;
    json_t *description = arrays ? json_stringn(text, (size_t)(arrays - text)) : NULL;
    char *quoted = json_dumps(description, JSON_ENCODE_ANY), *file = NULL;
    size_t bytes = 0;
    json_decref(description);
    if (!quoted)
        return 0;
    FILE *to = open_memstream(&file, &bytes);
    fprintf(to,
            "%8s{\"__metadata__\":{\"crc32\":\"00000000\",\"format\":\"isokern.gp\",\"version\":\"%"
            "d\",\"model\":%s}",
            "",
            strstr(quoted, "observation") || strstr(quoted, "parts") ? 4
            : strstr(quoted, "kernel_text")                          ? 3
            : strstr(quoted, "columns")                              ? 2
                                                                     : 1,
            quoted);
    fwrite(arrays, 1, size - (size_t)(arrays - text), to);
    fputc('}', to);
    uint64_t header_bytes = (uint64_t)ftell(to) - 8;
    fwrite(payload, 1, sizeof payload, to);
    fclose(to);
    memcpy(file, &header_bytes, 8);
    sign(file, bytes);

    ik_gp_model *model = NULL;
    ik_set_num_threads(1);
    ik_status status = ik_gp_load_memory(
        &(ik_gp_options){sizeof(ik_gp_options), &(ik_device){0}, .device_count = 1}, file, bytes,
        &model);
    if (status == IK_OK)
        use(model);
    else if (status != IK_ERR_FILE)
        abort();
    fuzz_accepted += status == IK_OK;
    ik_gp_free(model);
    free(file);
    free(quoted);
    return 0;
}
