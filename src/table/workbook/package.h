/* The XML parts of a zip archive, parsed as they are unpacked. */
#ifndef IK_TABLE_PACKAGE_H
#define IK_TABLE_PACKAGE_H

#include "table/bytes/buffer.h"
#include "table/bytes/input.h"

#include <expat.h>
#include <minizip/unzip.h>

/* Names come without their prefixes. `end` and `text` may be NULL. */
typedef struct ik_xml_handler {
    ik_status (*start)(void *user, const char *element, const char **attributes);
    ik_status (*end)(void *user, const char *element);
    ik_status (*text)(void *user, const char *bytes, size_t count);
} ik_xml_handler;

/* All zeros is closed. One part is open at a time. */
typedef struct ik_package {
    const ik_input *input;
    uint64_t size; /* of the file */
    unzFile zip;

    XML_Parser parser;
    char part[256];
    const ik_xml_handler *handler;
    void *user;
    ik_status status; /* a handler's first failure */
    int depth;
    int64_t fed, fed_at_last_event; /* bytes */
} ik_package;

ik_status ik_package_open(ik_package *package, const ik_input *input);
void ik_package_close(ik_package *package);

bool ik_package_has(ik_package *package, const char *part);

/* Opens a part, and then parses it a piece at a time. */
ik_status ik_part_open(ik_package *package, const char *part, const ik_xml_handler *handler,
                       void *user);
ik_status ik_part_continue(ik_package *package, bool *ended);

/* Both, to the part's end. */
ik_status ik_part_parse(ik_package *package, const char *part, const ik_xml_handler *handler,
                        void *user);

/* Fails with a message that names the file and the open part. */
ik_status ik_package_damaged(const ik_package *package, const char *cause);

/* "" if it is absent. */
const char *ik_xml_attribute(const char **attributes, const char *name);

/* A whole number below `limit`, or -1. */
int64_t ik_xml_index(const char *text, int64_t limit);

#endif
