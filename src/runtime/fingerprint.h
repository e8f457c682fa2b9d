/* A running hash of bytes, which guards against mistakes and not against malice. */
#ifndef IK_RUNTIME_FINGERPRINT_H
#define IK_RUNTIME_FINGERPRINT_H

#include <stdint.h>
#include <string.h>

static inline uint64_t ik_fingerprint(uint64_t so_far, const void *data, size_t bytes) {
    for (size_t at = 0; data && at < bytes; at += sizeof so_far) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        so_far = (so_far + word + 1) * 0x9e3779b97f4a7c15;
        so_far ^= so_far >> 29;
    }
    return so_far;
}

#endif
