// CUPTI can crash without a driver. Told that it is not available, torch's profiler goes on with
// the host's events alone.
#include "card.h"

enum { NOT_INITIALIZED = 15 };

#define IS_REFUSED(name) int name(void) { return NOT_INITIALIZED; }
IS_REFUSED(cuptiGetVersion)
IS_REFUSED(cuptiSubscribe)
IS_REFUSED(cuptiSubscribe_v2)

int cuptiGetResultString(int result, const char **out) {
    *out = "the null device has nothing to profile";
    return SUCCESS;
}
