#include "checking/checking.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_BLOCKS = 4096 };

ik_gpu_properties checking_card = {"Fake GPU", (int64_t)8 << 30, 16, 80, 99 * 1024, 2};

static struct block {
    const char *start;
    size_t bytes;
    int owner;
} blocks[MAX_BLOCKS];
static int block_count;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local int current;
static atomic_int violations, allocations, waits, live, failure_countdown;
static atomic_int launches[CHECKING_GPUS], entries[CHECKING_GPUS];

/* ---- The allocator, which the linker puts in front of libc's ---- */

void *__real_malloc(size_t bytes);
void *__real_reallocarray(void *memory, size_t count, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
void __real_free(void *memory);

static bool allocation_succeeds(void) {
    allocations++;
    if (failure_countdown > 0 && --failure_countdown == 0)
        return false;
    live++;
    return true;
}

void *__wrap_malloc(size_t bytes) {
    return allocation_succeeds() ? __real_malloc(bytes) : NULL;
}

void *__wrap_reallocarray(void *memory, size_t count, size_t size) {
    if (!allocation_succeeds())
        return NULL;
    live -= memory != NULL;
    return __real_reallocarray(memory, count, size);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    return allocation_succeeds() ? __real_posix_memalign(memory, alignment, bytes) : ENOMEM;
}

void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}

/* ---- Who owns what ---- */

static struct block find_block(const void *pointer) {
    struct block found = {.owner = IK_OWNER_HOST};
    pthread_mutex_lock(&blocks_lock);
    for (int i = 0; i < block_count; i++)
        if ((uintptr_t)pointer - (uintptr_t)blocks[i].start < blocks[i].bytes)
            found = blocks[i];
    pthread_mutex_unlock(&blocks_lock);
    return found;
}

static int owner(const void *pointer) {
    return find_block(pointer).owner;
}

void *checking_allocate(int index, size_t bytes) {
    void *memory = NULL;
    bytes = bytes ? bytes : 1;
    if (posix_memalign(&memory, IK_WORKSPACE_ALIGNMENT, bytes) != 0)
        return NULL;
    memset(memory, 0xff, bytes);
    pthread_mutex_lock(&blocks_lock);
    if (block_count == MAX_BLOCKS)
        abort();
    blocks[block_count++] = (struct block){memory, bytes, index};
    pthread_mutex_unlock(&blocks_lock);
    return memory;
}

void checking_release(void *memory) {
    pthread_mutex_lock(&blocks_lock);
    for (int i = 0; i < block_count; i++)
        if (blocks[i].start == memory)
            blocks[i] = blocks[--block_count];
    pthread_mutex_unlock(&blocks_lock);
    free(memory);
}

void *checking_upload(int index, const void *from, size_t bytes) {
    return memcpy(checking_allocate(index, bytes), from, bytes);
}

/* A stream is a byte of its device's memory, so it has an owner too. */
void *checking_create_stream(int index) {
    return checking_allocate(index, 1);
}

void checking_destroy_stream(void *stream) {
    checking_release(stream);
}

static ik_status expect_owner(const char *what, const void *pointer, size_t bytes, int expected) {
    struct block block = find_block(pointer);
    bool inside = !block.start || (const char *)pointer + bytes <= block.start + block.bytes;
    if (!pointer || (block.owner == expected && inside))
        return IK_OK;
    violations++;
    return IK_FAIL(IK_ERR_DEVICE, "violation: %s %s device %d, not %d", what,
                   inside ? "belongs to" : "overruns its block on", block.owner, expected);
}

ik_status checking_launch(const ik_queue *queue, const void *const *pointers, size_t count,
                          ik_queue *host) {
    if (!ik_same_device(queue->device, checking_gpu(current))) {
        violations++;
        return IK_FAIL(IK_ERR_DEVICE, "violation: a launch for %s while cuda:%d is current",
                       ik_device_name(queue->device).text, current);
    }
    IK_TRY(expect_owner("the stream", queue->stream, 1, current));
    IK_TRY(expect_owner("the status word", queue->bad_index, sizeof(int64_t), current));
    for (size_t i = 0; i < count; i++)
        IK_TRY(expect_owner("a kernel's pointer", pointers[i], 1, current));
    launches[current]++;
    *host = *queue;
    host->device = IK_HOST;
    host->gpu = NULL;
    host->stream = NULL;
    return IK_OK;
}

/* ---- The runtime ---- */

static int count(void) {
    return CHECKING_GPUS;
}

static const ik_gpu_properties *properties(int index) {
    (void)index;
    return &checking_card;
}

static ik_status enter(int index, ik_device_guard *guard) {
    guard->previous = &entries[current];
    if (!getenv("CHECKING_WITHOUT_SWITCH")) /* cmake/Tests.cmake shows that tests then fail */
        current = index;
    entries[index]++;
    return IK_OK;
}

static void leave(const ik_device_guard *guard) {
    current = (int)((atomic_int *)guard->previous - entries);
}

static ik_status allocate(size_t bytes, void **pointer) {
    *pointer =
        bytes <= (size_t)checking_card.memory_bytes ? checking_allocate(current, bytes) : NULL;
    return *pointer ? IK_OK : IK_FAIL(IK_ERR_MEMORY, "the fake GPU is out of memory");
}

static void release(void *pointer) {
    expect_owner("freed memory", pointer, 1, current);
    checking_release(pointer);
}

static ik_status create_stream(void **stream) {
    return allocate(1, stream);
}

static ik_status copy(void *stream, void *to, const void *from, size_t bytes, ik_direction way) {
    IK_TRY(expect_owner("the stream", stream, 1, current));
    IK_TRY(expect_owner("a copy's target", to, bytes, way == IK_TO_HOST ? IK_OWNER_HOST : current));
    IK_TRY(expect_owner("a copy's source", from, bytes,
                        way == IK_TO_DEVICE ? IK_OWNER_HOST : current));
    waits += way != IK_WITHIN_DEVICE;
    memcpy(to, from, bytes);
    return IK_OK;
}

static ik_status store(void *stream, int64_t *word, int64_t value) {
    IK_TRY(expect_owner("the stream", stream, 1, current));
    IK_TRY(expect_owner("the status word", word, sizeof *word, current));
    *word = value;
    return IK_OK;
}

const ik_gpu_runtime ik_gpu = {
    .count = count,
    .properties = properties,
    .owner = owner,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .create_stream = create_stream,
    .destroy_stream = release,
    .copy = copy,
    .store = store,
};

/* ---- What tests ask ---- */

int checking_current(void) {
    return current;
}

void checking_set_current(int index) {
    current = index;
}

int checking_violations(void) {
    return violations;
}

int checking_launches(int index) {
    return launches[index];
}

int checking_allocations(void) {
    return allocations;
}

int checking_waits(void) {
    return waits;
}

bool checking_was_entered(int index) {
    return entries[index] > 0;
}

void checking_reset(void) {
    violations = allocations = waits = failure_countdown = 0;
    for (int index = 0; index < CHECKING_GPUS; index++)
        launches[index] = entries[index] = 0;
}

void checking_fail_allocation(int nth) {
    failure_countdown = nth;
}

int checking_live_resources(void) {
    return live;
}
