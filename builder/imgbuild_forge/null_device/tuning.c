// Inductor saves each winner of a tuning by renaming a file to *.best_config. A graph that is
// compiled while one is on disk keeps that candidate alone, so none from fake timings may land.
// Nor may the *.autotune.json in which Triton can keep its own, as the real card would trust it.
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

int rename(const char *from, const char *to) {
    if (!fnmatch("*.best_config", to, 0) || !fnmatch("*.autotune.json", to, 0)) return unlink(from);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
