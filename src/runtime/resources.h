/* What this process may use of the machine: memory and processors, under cgroups, the affinity
 * mask and resource limits. */
#ifndef IK_RUNTIME_RESOURCES_H
#define IK_RUNTIME_RESOURCES_H

#include "runtime/status.h"

enum { IK_MOST_LIMITS = 10 };

/* Bounds on one resource, which all hold. Processes that have a bound with the same `owner` share
 * its amount; owner 0 is this process alone. */
typedef struct ik_limits {
    int64_t count;
    struct ik_limit {
        uint64_t owner;
        double amount;
    } each[IK_MOST_LIMITS];
} ik_limits;

typedef struct ik_host_limits {
    ik_limits bytes, processors;
    double unused_bytes; /* the least that the machine or a cgroup has left */
} ik_host_limits;

/* `root` goes before /proc and the cgroup mounts: "" but in tests. */
ik_host_limits ik_read_host_limits(const char *root);

/* The least of `own` bounds, each divided among the `count` processes of `all` that have it too.
 * `all` includes `own`, and its entries lie `stride` bytes apart. */
double ik_limit_share(const ik_limits *own, const ik_limits *all, int64_t count, size_t stride);

static inline double ik_least_limit(const ik_limits *own) {
    return ik_limit_share(own, own, 1, 0);
}

/* Whether a resource limit, as from `ulimit -v`, bounds what the process may map. */
bool ik_address_space_is_limited(void);

/* Whether `bytes` more can be mapped now, with a margin left. OpenBLAS, OpenMP and the loader's
 * thread-local storage all end the process when they cannot get memory. */
bool ik_has_address_space(size_t bytes);

/* The text after the first line of a file that starts with `key`, less separators; or "". */
void ik_read_system_value(const char *path, const char *key, char *value, size_t size);

#endif
