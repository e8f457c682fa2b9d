#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 60, FIRST_LONG_CODE = 256, HELP_COLUMN = 24 };

static bool is_flag(const argument *entry) {
    return entry->name[0] == '-';
}

/* The flag that may take a positional's place, or NULL. */
static const argument *alternative_of(const argument *arguments, const argument *positional) {
    for (const argument *entry = arguments; entry->name; entry++)
        if (!is_flag(positional) && positional->value &&
            strcmp(entry->name, positional->value) == 0)
            return entry;
    return NULL;
}

static void print_usage(const invocation *call, const argument *arguments, bool alternatives) {
    printf("%s isokern %s", alternatives ? "   or:" : "Usage:", call->name);
    for (const argument *entry = arguments; entry->name; entry++) {
        const argument *flag = alternatives ? alternative_of(arguments, entry) : NULL;
        if (flag)
            printf(" %s %s", flag->name, flag->value);
        else if (!is_flag(entry))
            printf(" %s", entry->name);
    }
    puts(" [OPTIONS]");
}

static void print_help(const invocation *call, const argument *arguments) {
    print_usage(call, arguments, false);
    for (const argument *entry = arguments; entry->name; entry++)
        if (alternative_of(arguments, entry))
            print_usage(call, arguments, true);
    printf("\n%s.\n\n", call->summary);
    for (const argument *entry = arguments; entry->name; entry++) {
        int width = printf("  ");
        if (entry->letter)
            width += printf("-%c, ", entry->letter);
        width += printf("%s %s", entry->name, is_flag(entry) && entry->value ? entry->value : "");
        printf("%s%*s%s\n", width < HELP_COLUMN ? "" : "\n",
               HELP_COLUMN - (width < HELP_COLUMN ? width : 0), "", entry->help);
    }
}

/* In the tables for getopt, a flag's code is its letter, or else its place past FIRST_LONG_CODE. */
static void describe_flags(const argument *arguments, struct option *flags, char *letters) {
    letters = stpcpy(letters, "-:h");
    *flags++ = (struct option){"help", no_argument, NULL, 'h'};
    for (const argument *entry = arguments; entry->name; entry++) {
        if (!is_flag(entry))
            continue;
        *flags++ = (struct option){
            entry->name + 2, entry->value ? required_argument : no_argument, NULL,
            entry->letter ? entry->letter : FIRST_LONG_CODE + (int)(entry - arguments)};
        if (entry->letter)
            letters += sprintf(letters, entry->value ? "%c:" : "%c", entry->letter);
    }
}

static int take_positional(const invocation *call, const argument *arguments, const char *word) {
    for (const argument *entry = arguments; entry->name; entry++)
        if (!is_flag(entry) && !*entry->result) {
            *entry->result = word;
            return EXIT_OK;
        }
    return BAD_INPUT("unexpected argument '%s'; see isokern %s --help", word, call->name);
}

static int take_flag(const argument *arguments, int code) {
    for (const argument *entry = arguments; entry->name; entry++) {
        if (code != entry->letter && code != FIRST_LONG_CODE + entry - arguments)
            continue;
        if (entry->value && *entry->result)
            return BAD_INPUT("%s is given twice", entry->name);
        *entry->result = entry->value ? optarg : entry->name;
    }
    return EXIT_OK;
}

int parse_arguments(const invocation *call, const argument *arguments) {
    struct option flags[MOST_ARGUMENTS + 2] = {{0}};
    char letters[2 * MOST_ARGUMENTS + 4], **words = call->words - 1; /* getopt skips the first */
    describe_flags(arguments, flags, letters);
    for (int code; (code = getopt_long(call->count + 1, words, letters, flags, NULL)) != -1;) {
        if (code == 'h') {
            print_help(call, arguments);
            exit(EXIT_OK);
        }
        if (code == ':')
            return BAD_INPUT("%s needs a value", words[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_LONG_CODE)
            return BAD_INPUT("unknown option '-%c'; see isokern %s --help", optopt, call->name);
        if (code == '?')
            return BAD_INPUT("unknown option '%s'; see isokern %s --help", words[optind - 1],
                             call->name);
        TRY(code == 1 ? take_positional(call, arguments, optarg) : take_flag(arguments, code));
    }
    for (; optind <= call->count; optind++)
        TRY(take_positional(call, arguments, words[optind]));
    for (const argument *entry = arguments; entry->name; entry++) {
        const argument *flag = alternative_of(arguments, entry);
        bool replaced = flag && *flag->result;
        if (replaced && *entry->result)
            return BAD_INPUT("give %s or %s, not both", entry->name, flag->name);
        if (!is_flag(entry) && !*entry->result && !replaced)
            return BAD_INPUT("%s is missing%s%s; see isokern %s --help", entry->name,
                             flag ? ", or else " : "", flag ? flag->name : "", call->name);
    }
    return EXIT_OK;
}

int parse_seed(const char *text, uint64_t *seed) {
    char *end = NULL;
    errno = 0;
    *seed = text ? strtoull(text, &end, 10) : 0;
    if (text && (!isdigit((unsigned char)*text) || *end || errno))
        return BAD_INPUT("--seed is '%s', but must be a whole number from 0 to 2^64 - 1", text);
    return EXIT_OK;
}

int parse_number(const char *flag, const char *text, double *number) {
    char *end = NULL;
    *number = strtod(text, &end);
    if (end == text || *end || !isfinite(*number))
        return BAD_INPUT("%s has '%s', which is not a number", flag, text);
    return EXIT_OK;
}

int parse_count(const char *flag, const char *text, int64_t least, int64_t most, int64_t *count) {
    char *end = NULL;
    *count = strtoll(text, &end, 10);
    if (end == text || *end || *count < least || *count > most)
        return BAD_INPUT("%s is '%s', but must be a whole number from %" PRId64 " to %" PRId64,
                         flag, text, least, most);
    return EXIT_OK;
}

int parse_choice(const char *flag, const char *text, const char *const *choices, int *choice) {
    char listed[256] = "";
    size_t used = 0;
    *choice = -1;
    for (int i = 0; text && choices[i]; i++) {
        *choice = strcmp(text, choices[i]) == 0 ? i : *choice;
        if (used < sizeof listed)
            used += (size_t)snprintf(listed + used, sizeof listed - used, "%s%s",
                                     !i               ? ""
                                     : choices[i + 1] ? ", "
                                                      : " or ",
                                     choices[i]);
    }
    return text && *choice < 0 ? BAD_INPUT("%s is '%s', but must be %s", flag, text, listed)
                               : EXIT_OK;
}

int split_list(const char *text, char ***items, int64_t *count) {
    *items = NULL;
    *count = text != NULL;
    if (!text)
        return EXIT_OK;
    for (const char *c = text; *c; c++)
        *count += *c == ',';
    size_t length = strlen(text) + 1;
    TRY(allocate(items, (size_t)*count * sizeof(char *) + length, 1));
    char *rest = memcpy(*items + *count, text, length);
    for (int64_t i = 0; i < *count; i++)
        (*items)[i] = strsep(&rest, ",");
    return EXIT_OK;
}

int parse_devices(const char *text, int64_t rows, ik_device **devices, int64_t *count) {
    bool all = text && strcmp(text, "all") == 0;
    if (!text || (all && ik_gpu_count() > 0)) {
        *count = all ? ik_gpu_count() : 1;
        TRY(NEW(*devices, *count));
        for (int index = 0; index < *count; index++)
            (*devices)[index] = (ik_device){IK_DEVICE_CUDA, index};
        const char *warning = all ? NULL : ik_gp_default_device_for(rows, *devices);
        if (warning)
            WARN("%s", warning);
        return EXIT_OK;
    }
    char **names = NULL;
    TRY(split_list(all ? "cuda:0" : text, &names, count)); /* which says why there is no GPU */
    TRY(NEW(*devices, *count));
    for (int64_t i = 0; i < *count; i++)
        if (ik_device_parse(names[i], &(*devices)[i]) != IK_OK)
            return BAD_INPUT("%s", ik_last_error());
    return EXIT_OK;
}
