/* Usage: fuzz_NAME [RUNS [SEED]], or fuzz_NAME --seeds FOLDER to write the seeds out as files. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST = 4096, DEFAULT_RUNS = 20000 };

static uint64_t state;

static size_t below(size_t bound) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return bound ? (size_t)(state >> 33) % bound : 0;
}

static const char *pick(const char *const *list) {
    size_t count = 1;
    while (list[count])
        count++;
    return list[below(count)];
}

static size_t mutate(uint8_t *data, size_t size) {
    uint8_t piece[LARGEST] = {(uint8_t)below(256)};
    size_t at = below(size + 1), removed = below(2) ? below(4) : 0, added = 1, from = below(size);
    switch (below(6)) {
    case 0:
        break;
    case 1:
        added = 0;
        removed = below(below(8) ? 12 : size + 1);
        break;
    case 2:
        added = below(size - from < 60 ? size - from : 60);
        memcpy(piece, data + from, added);
        break;
    default:
        added = (size_t)(stpcpy((char *)piece, pick(fuzz_words)) - (char *)piece);
    }
    removed = removed < size - at ? removed : size - at;
    if (size - removed + added > LARGEST)
        return size;
    memmove(data + at + added, data + at + removed, size - at - removed);
    memcpy(data + at, piece, added);
    return size - removed + added;
}

static int write_seeds(const char *folder) {
    for (int i = 0; fuzz_seeds[i]; i++) {
        char path[LARGEST];
        snprintf(path, sizeof path, "%s/seed%d", folder, i);
        FILE *file = fopen(path, "w");
        if (!file)
            return 1;
        fputs(fuzz_seeds[i], file);
        fclose(file);
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "--seeds") == 0)
        return write_seeds(argv[2]);
    long runs = argc > 1 ? strtol(argv[1], NULL, 10) : DEFAULT_RUNS;
    state = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    for (long run = 0; run < runs; run++) {
        uint8_t data[LARGEST];
        size_t size = (size_t)(stpcpy((char *)data, pick(fuzz_seeds)) - (char *)data);
        for (size_t changes = 1 + below(1 + below(6)); changes > 0; changes--)
            size = mutate(data, size);
        LLVMFuzzerTestOneInput(data, size);
    }
    printf("%ld of %ld inputs were accepted\n", fuzz_accepted, runs);
    return fuzz_accepted < runs / 200 || fuzz_accepted == runs;
}
