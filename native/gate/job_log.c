/* A job's output goes through a pipe, for which the C library would hold back kilobytes at a time.
 * The job's runner names that pipe, so that any other pipe or file keeps its usual buffer. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

__attribute__((constructor)) static void write_the_log_by_lines(void) {
    const char *inode = getenv("GPUFRAC_LOG_PIPE");
    struct stat output;
    if (!inode || fstat(STDOUT_FILENO, &output) || !S_ISFIFO(output.st_mode)) return;
    if (output.st_ino == strtoull(inode, NULL, 10)) setvbuf(stdout, NULL, _IOLBF, 0);
}
