/* Preloaded, this adds DELAY microseconds to each flush. It spares initdb, which makes a thousand. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int flush(long call, int file) {
    if (strcmp(program_invocation_short_name, "initdb")) usleep(DELAY);
    return syscall(call, file);
}

int fsync(int file) { return flush(SYS_fsync, file); }
int fdatasync(int file) { return flush(SYS_fdatasync, file); }
