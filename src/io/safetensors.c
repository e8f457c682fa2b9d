#include "io/safetensors.h"

#include "io/atomic_file.h"
#include "runtime/integer.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the layout is little-endian");

/* Every header starts like this, so the checksum is found before anything is parsed. */
static const char opening[] = "{\"__metadata__\":{\"crc32\":\"";
static const char blank_checksum[] = "00000000";

enum {
    LENGTH_BYTES = 8,
    CHECKSUM_DIGITS = sizeof blank_checksum - 1,
    CHECKSUM_AT = LENGTH_BYTES + sizeof opening - 1,
    PREAMBLE_BYTES = CHECKSUM_AT + CHECKSUM_DIGITS,
    LARGEST_HEADER = 100000000, /* the layout's own limit */
    PIPE_CHUNK = 1 << 20
};

static const size_t largest_file = (size_t)32 << 30;

/* Before any time is spent on the file. */
static ik_status check_size(ik_status refusal, const char *subject, uint64_t header, size_t whole) {
    if (header <= LARGEST_HEADER && whole <= largest_file)
        return IK_OK;
    return IK_FAIL(refusal, "%spasses the limit of 32 GiB, or of 100 MB for its header", subject);
}

/* CRC-32, with the checksum's own digits read as zeros. */
static void compute_checksum(ik_bytes file, char digits[CHECKSUM_DIGITS + 1]) {
    const Bytef *bytes = (const Bytef *)file.data;
    uLong crc = crc32_z(0, bytes, CHECKSUM_AT);
    crc = crc32_z(crc, (const Bytef *)blank_checksum, CHECKSUM_DIGITS);
    crc = crc32_z(crc, bytes + PREAMBLE_BYTES, file.size - PREAMBLE_BYTES);
    snprintf(digits, CHECKSUM_DIGITS + 1, "%08" PRIx32, (uint32_t)crc);
}

static size_t bytes_of(ik_stored_array array) {
    return (size_t)(array.rows * ik_max(array.columns, 1)) * sizeof(double);
}

static json_t *shape_of(ik_stored_array array) {
    return json_pack(array.columns ? "[II]" : "[I]", (json_int_t)array.rows,
                     (json_int_t)array.columns);
}

static ik_status write_with(ik_pool *pool, json_t *header, json_t *metadata,
                            const ik_stored_array *arrays, size_t count, ik_bytes *file) {
    size_t payload = 0;
    int failed = json_object_update(json_object_get(header, "__metadata__"), metadata);
    for (size_t i = 0; i < count; i++) {
        if (!*arrays[i].values)
            continue;
        json_int_t start = (json_int_t)payload;
        payload += bytes_of(arrays[i]);
        failed |= json_object_set_new(header, arrays[i].name,
                                      json_pack("{s:s,s:o,s:[II]}", "dtype", "F64", "shape",
                                                shape_of(arrays[i]), "data_offsets", start,
                                                (json_int_t)payload));
    }
    size_t text_bytes = failed ? 0 : json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t header_bytes = (uint64_t)ik_round_up((int64_t)text_bytes, sizeof(double));
    file->size = LENGTH_BYTES + header_bytes + payload;
    IK_TRY(check_size(IK_ERR_VALUE, "the model's file ", header_bytes, file->size));
    IK_TRY(IK_NEW(pool, file->data, (int64_t)file->size));
    memcpy(file->data, &header_bytes, LENGTH_BYTES);
    char *next = memset(file->data + LENGTH_BYTES, ' ', header_bytes);
    if (!text_bytes || json_dumpb(header, next, text_bytes, JSON_COMPACT) != text_bytes)
        return IK_FAIL(IK_ERR_MEMORY, "out of memory while writing the model's header");
    next += header_bytes;
    for (size_t i = 0; i < count; i++)
        if (*arrays[i].values)
            next = mempcpy(next, *arrays[i].values, bytes_of(arrays[i]));
    char digits[CHECKSUM_DIGITS + 1];
    compute_checksum(*file, digits);
    memcpy(file->data + CHECKSUM_AT, digits, CHECKSUM_DIGITS);
    return IK_OK;
}

ik_status ik_safetensors_write(ik_pool *pool, json_t *metadata, const ik_stored_array *arrays,
                               size_t count, ik_bytes *file) {
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "crc32", blank_checksum);
    ik_status status = write_with(pool, header, metadata, arrays, count, file);
    json_decref(header);
    return status;
}

static bool starts_as_ours(ik_bytes file) {
    return file.size >= PREAMBLE_BYTES &&
           memcmp(file.data + LENGTH_BYTES, opening, sizeof opening - 1) == 0;
}

ik_status ik_safetensors_save(const char *path, ik_bytes bytes) {
    ik_atomic_file file;
    if (!path)
        return IK_FAIL(IK_ERR_ARGUMENT, "path is NULL");
    if (ik_atomic_open(&file, path)) {
        fwrite(bytes.data, 1, bytes.size, file.stream);
        if (ik_atomic_commit(&file))
            return IK_OK;
    }
    return IK_FAIL(IK_ERR_SYSTEM, "cannot write '%s': %s", path, strerror(errno));
}

static ik_status slurp_stream(ik_pool *pool, FILE *stream, ik_bytes *file) {
    struct stat about;
    size_t expected = fstat(fileno(stream), &about) == 0 ? (size_t)about.st_size : 0;
    *file = (ik_bytes){0};
    for (size_t capacity = PREAMBLE_BYTES; capacity > file->size;) {
        char *larger;
        IK_TRY(IK_NEW(pool, larger, (int64_t)capacity));
        if (file->size)
            memcpy(larger, file->data, file->size);
        file->data = larger;
        file->size += fread(larger + file->size, 1, capacity - file->size, stream);
        if (file->size < capacity || !starts_as_ours(*file))
            break;
        uint64_t header_bytes = 0;
        memcpy(&header_bytes, file->data, LENGTH_BYTES);
        IK_TRY(check_size(IK_ERR_FILE, "", header_bytes,
                          expected > file->size ? expected : file->size));
        capacity = expected >= capacity ? expected + 1 : 2 * capacity + PIPE_CHUNK;
    }
    return ferror(stream) ? IK_FAIL(IK_ERR_FILE, "cannot be read: %s", strerror(errno)) : IK_OK;
}

ik_status ik_safetensors_slurp(ik_pool *pool, const char *path, ik_bytes *file) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return IK_FAIL(IK_ERR_FILE, "cannot be opened: %s", strerror(errno));
    ik_status status = slurp_stream(pool, stream, file);
    fclose(stream);
    return status;
}

ik_status ik_safetensors_open(ik_bytes file, ik_safetensors *opened) {
    *opened = (ik_safetensors){0};
    if (!starts_as_ours(file))
        return IK_FAIL(IK_ERR_FILE, "is not an isokern model, or its start is damaged");
    char digits[CHECKSUM_DIGITS + 1];
    compute_checksum(file, digits);
    if (memcmp(digits, file.data + CHECKSUM_AT, CHECKSUM_DIGITS) != 0)
        return IK_FAIL(IK_ERR_FILE, "is damaged or cut short: its checksum does not match");
    uint64_t header_bytes = 0;
    memcpy(&header_bytes, file.data, LENGTH_BYTES);
    if (header_bytes <= LARGEST_HEADER && header_bytes <= file.size - LENGTH_BYTES)
        opened->header =
            json_loadb(file.data + LENGTH_BYTES, header_bytes, JSON_REJECT_DUPLICATES, NULL);
    if (!opened->header)
        return IK_FAIL(IK_ERR_FILE, "is damaged: its header is not JSON");
    opened->metadata = json_object_get(opened->header, "__metadata__");
    opened->payload = (ik_bytes){file.data + LENGTH_BYTES + header_bytes,
                                 file.size - LENGTH_BYTES - header_bytes};
    return IK_OK;
}

ik_status ik_safetensors_read(ik_pool *pool, const ik_safetensors *opened, ik_stored_array array) {
    const char *dtype = "";
    json_t *shape = NULL, *expected = shape_of(array);
    json_int_t start = 0, end = 0;
    bool sound = json_unpack(json_object_get(opened->header, array.name), "{s:s,s:o,s:[II!]}",
                             "dtype", &dtype, "shape", &shape, "data_offsets", &start, &end) == 0 &&
                 strcmp(dtype, "F64") == 0 && json_equal(shape, expected) && start >= 0 &&
                 end >= start && (size_t)end <= opened->payload.size &&
                 (size_t)(end - start) == bytes_of(array);
    json_decref(expected);
    if (!sound)
        return IK_FAIL(IK_ERR_FILE, "is damaged: the array '%s' is missing or malformed",
                       array.name);
    int64_t count = (int64_t)(bytes_of(array) / sizeof(double));
    IK_TRY(IK_NEW(pool, *array.values, count));
    memcpy(*array.values, opened->payload.data + start, bytes_of(array));
    for (int64_t i = 0; i < count; i++)
        if (!isfinite((*array.values)[i]))
            return IK_FAIL(IK_ERR_FILE, "is damaged: the array '%s' is not finite", array.name);
    return IK_OK;
}
