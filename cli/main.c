/* Finds the command, and sees to signals and standard output around it. */
#include "command.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name, *summary;
    int (*run)(const invocation *call);
} commands[] = {
    {"gp fit", "Fit an exact Gaussian process to a table", command_gp_fit},
    {"gp predict", "Add a model's means and intervals to a table", command_gp_predict},
    {"gp show", "Describe a saved model", command_gp_show},
    {"gp update", "Add a table's rows to a saved model", command_gp_update},
    {"gp suggest", "Say where to measure next", command_gp_suggest},
    {"split", "Split a table's rows at random into several files", command_split},
    {"qasm", "Simulate an OpenQASM 2 circuit and show its outcomes", command_qasm},
    {"devices", "List the devices and what was built", command_devices},
    {"selftest", "Check every operator on this machine's devices", command_selftest},
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_usage(FILE *to) {
    fprintf(to, "Usage: isokern COMMAND [ARGUMENTS]\n\nCommands:\n");
    for (int i = 0; i < COMMAND_COUNT; i++)
        fprintf(to, "  %-12s%s\n", commands[i].name, commands[i].summary);
    fprintf(to,
            "\n`isokern COMMAND --help` explains one; `isokern --version` names the release.\n");
}

/* How many of the words spell the name, or 0. */
static int words_matched(const char *name, int count, char **words) {
    for (int used = 0; used < count; used++) {
        size_t length = strcspn(name, " ");
        if (strlen(words[used]) != length || strncmp(words[used], name, length) != 0)
            return 0;
        if (!name[length])
            return used + 1;
        name += length + 1;
    }
    return 0;
}

static int dispatch(int count, char **words) {
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        int used = words_matched(command->name, count, words);
        if (used)
            return command->run(
                &(invocation){command->name, command->summary, count - used, words + used});
    }
    if (count == 0) {
        print_usage(stderr);
        return EXIT_BAD_INPUT;
    }
    const char *last = words[count - 1];
    if (strcmp(words[0], "--version") == 0)
        printf("isokern %s\n", ik_version());
    else if (strcmp(last, "--help") == 0 || strcmp(last, "-h") == 0 ||
             strcmp(words[0], "help") == 0)
        print_usage(stdout);
    else if (strcmp(words[0], "gp") == 0)
        return BAD_INPUT(
            "gp takes one of fit, predict, show, update and suggest; see isokern --help");
    else
        return BAD_INPUT("unknown command '%s'; see isokern --help", words[0]);
    return EXIT_OK;
}

int main(int argc, char **argv) {
    catch_signals();
    int status = dispatch(argc - 1, argv + 1);
    if (stop_signal) {
        say("error", "interrupted");
        end_by_signal();
        return EXIT_FAILED;
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_OK)
        return FAILED("cannot write to standard output: %s", strerror(errno));
    return status;
}
