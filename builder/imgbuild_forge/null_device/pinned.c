// Pinned memory is ordinary memory that is on a list, since torch asks whether a tensor is pinned.
#include "card.h"

#include <driver_types.h>
#include <pthread.h>
#include <stdlib.h>

static struct range {
    const char *start, *end;
    struct range *next;
} *pinned;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The link to the range that holds `place`, or else the NULL at the list's end.
static struct range **link_to(const char *place) {
    struct range **link = &pinned;
    while (*link && !((*link)->start <= place && place < (*link)->end)) link = &(*link)->next;
    return link;
}

int cudaHostRegister(const char *start, size_t size) {
    if (!size) return SUCCESS;
    struct range *range = malloc(sizeof *range);
    pthread_mutex_lock(&lock);
    *range = (struct range){start, start + size, pinned};
    pinned = range;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

int cudaHostUnregister(const char *start) {
    pthread_mutex_lock(&lock);
    struct range **link = link_to(start), *range = *link;
    if (range) *link = range->next;
    pthread_mutex_unlock(&lock);
    free(range);
    return SUCCESS;
}

int cudaHostAlloc(void **out, size_t size) {
    return posix_memalign(out, PAGE, size) ? OUT_OF_MEMORY : cudaHostRegister(*out, size);
}
int cudaMallocHost(void **out, size_t size) { return cudaHostAlloc(out, size); }

int cudaFreeHost(void *block) {
    cudaHostUnregister(block);
    free(block);
    return SUCCESS;
}

int cudaHostGetDevicePointer(void **out, void *block) { *out = block; return SUCCESS; }

int cudaPointerGetAttributes(struct cudaPointerAttributes *out, void *place) {
    *out = (struct cudaPointerAttributes){.device = current_device};
    pthread_mutex_lock(&lock);
    if (*link_to(place)) {
        out->type = cudaMemoryTypeHost;
        out->hostPointer = out->devicePointer = place;
    }
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}
