/* The container of model files: float64 arrays and string metadata in the safetensors layout, with
 * a CRC-32 of the whole file inside the header, since the layout allows no trailing bytes. */
#ifndef IK_IO_SAFETENSORS_H
#define IK_IO_SAFETENSORS_H

#include "runtime/pool.h"

#include <jansson.h>

typedef struct ik_bytes {
    char *data;
    size_t size;
} ik_bytes;

/* A vector if `columns` is 0. */
typedef struct ik_stored_array {
    const char *name;
    double **values;
    int64_t rows, columns;
} ik_stored_array;

/* Builds a file. `metadata` is an object of strings. Arrays whose *values is NULL are left out. */
ik_status ik_safetensors_write(ik_pool *pool, json_t *metadata, const ik_stored_array *arrays,
                               size_t count, ik_bytes *file);

/* Replaces `path` only once all the bytes are on disk. */
ik_status ik_safetensors_save(const char *path, ik_bytes bytes);

typedef struct ik_safetensors {
    json_t *header, *metadata; /* the caller drops `header`, even after a failure */
    ik_bytes payload;
} ik_safetensors;

/* Reads a file or a pipe, and refuses one that does not start as ours do before reading on. */
ik_status ik_safetensors_slurp(ik_pool *pool, const char *path, ik_bytes *file);

/* Verifies the checksum and parses the header. Messages finish the sentence "the file ...". */
ik_status ik_safetensors_open(ik_bytes file, ik_safetensors *opened);

/* Copies out an array, which must have the shape given and finite values. */
ik_status ik_safetensors_read(ik_pool *pool, const ik_safetensors *opened, ik_stored_array array);

#endif
