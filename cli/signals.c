/* Stopping tidily when asked to. */
#include "command.h"

volatile sig_atomic_t stop_signal;

static const int stops[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static void note_signal(int number) {
    stop_signal = number;
}

/* Leaves alone any that our parent ignores, as nohup does. */
static void handle_stops(int flags) {
    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++) {
        struct sigaction before, action = {.sa_handler = note_signal, .sa_flags = flags};
        if (sigaction(stops[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(stops[i], &action, NULL);
    }
}

void catch_signals(void) {
    handle_stops(SA_RESETHAND);
    signal(SIGXFSZ, SIG_IGN); /* so that a file size limit is a failed write, which we clean up */
}

void hold_signals(bool held) {
    handle_stops(held ? SA_RESTART : SA_RESETHAND);
}

void end_by_signal(void) {
    signal(stop_signal, SIG_DFL);
    raise(stop_signal);
}
