/* nvcc's front ends write their process id into a unit's private names, so no two builds would
   have the same bytes. The unit's path is in those names too, and keeps them apart. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

pid_t getpid(void) {
    const char *program = program_invocation_short_name;
    return strcmp(program, "cicc") && strcmp(program, "cudafe++") ? syscall(SYS_getpid) : 1;
}
