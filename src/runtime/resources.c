#include "runtime/resources.h"

#include "runtime/fingerprint.h"

#include <isokern/ranks.h>

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

void ik_read_system_value(const char *path, const char *key, char *value, size_t size) {
    char line[256];
    value[0] = '\0';
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0) {
            const char *text = line + strlen(key);
            text += strspn(text, " \t:");
            snprintf(value, size, "%.*s", (int)strcspn(text, "\n"), text);
            break;
        }
    fclose(file);
}

typedef struct text {
    char at[PATH_MAX];
} text;

static text joined(const char *first, const char *second) {
    text path;
    if (snprintf(path.at, sizeof path.at, "%s%s", first, second) >= (int)sizeof path.at)
        path.at[0] = '\0';
    return path;
}

/* Infinity for "max", -1 or no such file. cpu.max has two numbers, and gives their ratio. */
static double read_number(const char *folder, const char *name, const char *key) {
    char value[64], *rest = NULL;
    ik_read_system_value(joined(folder, name).at, key, value, sizeof value);
    if (!isdigit((unsigned char)value[0]))
        return INFINITY;
    double number = (double)strtoull(value, &rest, 10), divisor = (double)strtoull(rest, NULL, 10);
    return divisor > 0 ? number / divisor : number;
}

/* When the list is full, a tighter bound replaces the last. */
static void add_limit(ik_limits *limits, uint64_t owner, double amount) {
    if (isfinite(amount) && limits->count < IK_MOST_LIMITS)
        limits->each[limits->count++] = (struct ik_limit){owner, amount};
    else if (isfinite(amount) && amount < limits->each[IK_MOST_LIMITS - 1].amount)
        limits->each[IK_MOST_LIMITS - 1] = (struct ik_limit){owner, amount};
}

/* One cgroup's files, in version 2's names and in version 1's. */
static void read_cgroup(const char *folder, uint64_t machine, ik_host_limits *limits) {
    struct stat about;
    if (stat(folder, &about) != 0)
        return;
    uint64_t owner = ik_fingerprint(machine, &about.st_ino, sizeof about.st_ino);
    double bytes = fmin(read_number(folder, "/memory.max", ""),
                        read_number(folder, "/memory.limit_in_bytes", ""));
    if (bytes < ik_least_limit(&limits->bytes) * IK_MAX_RANKS) { /* version 1's "none" is 2^63 */
        /* The rest of its use is the file cache, which gives way. */
        double used = fmin(read_number(folder, "/memory.stat", "anon "),
                           read_number(folder, "/memory.stat", "total_rss "));
        add_limit(&limits->bytes, owner, bytes);
        limits->unused_bytes = fmin(limits->unused_bytes, isfinite(used) ? bytes - used : bytes);
    }
    double quota = read_number(folder, "/cpu.cfs_quota_us", "");
    add_limit(&limits->processors, owner,
              isfinite(quota) ? quota / read_number(folder, "/cpu.cfs_period_us", "")
                              : read_number(folder, "/cpu.max", ""));
}

static bool lists(const char *items, const char *item) {
    return strstr(joined(",", joined(items, ",").at).at, joined(",", joined(item, ",").at).at);
}

/* This process's cgroup for a controller of version 1, or for "" in version 2. */
static text own_cgroup(const char *root, const char *controller) {
    text line, path = {""};
    FILE *file = fopen(joined(root, "/proc/self/cgroup").at, "re");
    while (file && fgets(line.at, sizeof line.at, file)) {
        char *rest = line.at;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && lists(controllers, controller))
            path = joined(strsep(&rest, "\n"), "");
    }
    if (file)
        fclose(file);
    return path;
}

/* A line of mountinfo. A limit may be on any cgroup from the process's own up to the mount. */
static void read_mount(const char *root, char *line, uint64_t machine, ik_host_limits *limits) {
    char *kind = strstr(line, " - cgroup"), *fields[5];
    if (!kind)
        return;
    const char *controller = "", *options = strrchr(strsep(&kind, "\n"), ' ') + 1;
    if (!strstr(line, " - cgroup2 "))
        controller = lists(options, "memory") ? "memory" : lists(options, "cpu") ? "cpu" : NULL;
    for (int i = 0; i < 5; i++)
        fields[i] = strsep(&line, " ");
    if (!controller || !line)
        return;
    /* A container mounts only its own part of the tree. */
    text own = own_cgroup(root, controller), mount = joined(root, fields[4]);
    size_t shown = strcmp(fields[3], "/") == 0 ? 0 : strlen(fields[3]);
    bool is_below = strncmp(own.at, fields[3], shown) == 0 && strcmp(own.at + shown, "/") != 0;
    text folder = joined(mount.at, is_below ? own.at + shown : "");
    for (char *end = strchr(folder.at, '\0'); end && end >= folder.at + strlen(mount.at);
         end = strrchr(folder.at, '/')) {
        *end = '\0';
        read_cgroup(folder.at, machine, limits);
    }
}

static double resource_limit(int resource) {
    struct rlimit limit;
    bool is_set = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    return is_set ? (double)limit.rlim_cur : INFINITY;
}

static double address_space(void) {
    return fmin(resource_limit(RLIMIT_AS), resource_limit(RLIMIT_DATA));
}

ik_host_limits ik_read_host_limits(const char *root) {
    ik_host_limits limits = {.unused_bytes =
                                 1024 * read_number(root, "/proc/meminfo", "MemAvailable")};
    char boot[64];
    ik_read_system_value(joined(root, "/proc/sys/kernel/random/boot_id").at, "", boot, sizeof boot);
    uint64_t machine = ik_fingerprint(1, boot, strlen(boot));
    add_limit(&limits.bytes, machine, (double)sysconf(_SC_PHYS_PAGES) * (double)getpagesize());
    add_limit(&limits.processors, machine, (double)sysconf(_SC_NPROCESSORS_ONLN));

    add_limit(&limits.bytes, 0, address_space());
    /* OpenMP counts the mask as it was before it bound this thread to one place. */
    cpu_set_t mask = {0};
    sched_getaffinity(0, sizeof mask, &mask);
    add_limit(&limits.processors, ik_fingerprint(machine, &mask, sizeof mask), omp_get_num_procs());

    text line;
    FILE *mounts = fopen(joined(root, "/proc/self/mountinfo").at, "re");
    while (mounts && fgets(line.at, sizeof line.at, mounts))
        read_mount(root, line.at, machine, &limits);
    if (mounts)
        fclose(mounts);
    return limits;
}

static bool has_owner(const ik_limits *limits, uint64_t owner) {
    for (int64_t i = 0; i < limits->count; i++)
        if (limits->each[i].owner == owner)
            return true;
    return false;
}

double ik_limit_share(const ik_limits *own, const ik_limits *all, int64_t count, size_t stride) {
    double least = INFINITY;
    for (const struct ik_limit *limit = own->each; limit < own->each + own->count; limit++) {
        int sharers = 0;
        for (int64_t i = 0; limit->owner && i < count; i++)
            sharers +=
                has_owner((const void *)((const char *)all + (size_t)i * stride), limit->owner);
        least = fmin(least, limit->amount / fmax(sharers, 1));
    }
    return least;
}

bool ik_address_space_is_limited(void) {
    return isfinite(address_space());
}

bool ik_has_address_space(size_t bytes) {
    enum { MARGIN = 16 << 20 };
    bytes += MARGIN;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}
