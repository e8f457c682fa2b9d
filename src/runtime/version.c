#include <isokern/core.h>

const char *ik_version(void) {
    return IK_VERSION_TEXT;
}
