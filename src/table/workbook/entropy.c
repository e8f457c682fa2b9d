/* The static expat salts its hashes with arc4random_buf, which glibc has only from 2.36. The shared
 * library links it to this instead, so that a wheel also runs on Ubuntu 22.04. */
#include <errno.h>
#include <sys/random.h>

void __wrap_arc4random_buf(void *buffer, size_t bytes) {
    while (getrandom(buffer, bytes, 0) < 0 && errno == EINTR) {
    }
}
