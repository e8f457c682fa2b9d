/* A fuzz target. driver.c runs it on seeded mutations under any compiler; with clang,
 * -fsanitize=fuzzer can drive it instead (scripts/fuzz.sh). */
#ifndef IK_TESTS_FUZZ_H
#define IK_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* Aborts on a fault that the sanitizers would not see. Returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Sound inputs to start from, and pieces to splice in. Both end with NULL. */
extern const char *const fuzz_seeds[], *const fuzz_words[];

/* How many inputs got through to the end: mutations that all fail early would test little. */
extern long fuzz_accepted;

#endif
