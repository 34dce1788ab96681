/* Messages to the user, on standard error.
 *
 * That may be a full pipe or a stopped terminal, and the gate must go on obeying the broker. So a
 * thread of its own writes each message. The caller waits a moment for it, because a program often
 * exits as soon as it has been refused. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gate.h"

enum { MOST_UNWRITTEN = 8 };
#define PATIENCE_NS (100 * MS)

static _Atomic unsigned unwritten;

static void *write_out(void *line) {
    ssize_t ignored = write(STDERR_FILENO, line, strlen(line));
    (void)ignored;
    free(line);
    unwritten--;
    return NULL;
}

void say(const char *format, ...) {
    char text[512], *line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (unwritten >= MOST_UNWRITTEN || asprintf(&line, "gpufrac: %s\n", text) < 0) return;
    bool is_blocked = unwritten++;
    pthread_t writer;
    if (!create_thread(&writer, write_out, line)) {
        unwritten--;
        free(line);
        return;
    }
    struct timespec deadline = time_of_day_in(PATIENCE_NS);
    if (is_blocked || pthread_timedjoin_np(writer, NULL, &deadline)) pthread_detach(writer);
}
