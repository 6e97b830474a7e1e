// Pinned memory is ordinary memory that is on a list, since torch asks whether a tensor is pinned.
// Device memory is on it too, since an extension that wraps a pointer asks which card has it.
#include "card.h"

#include <driver_types.h>
#include <pthread.h>
#include <stdlib.h>

static struct range {
    const char *start, *end;
    enum cudaMemoryType type;
    int device;
    struct range *next;
} *ranges;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The link to the range that holds `place`, or else the NULL at the list's end.
static struct range **link_to(const char *place) {
    struct range **link = &ranges;
    while (*link && !((*link)->start <= place && place < (*link)->end)) link = &(*link)->next;
    return link;
}

static void list(const char *start, size_t size, enum cudaMemoryType type) {
    if (!size) return;
    struct range *range = malloc(sizeof *range);
    pthread_mutex_lock(&lock);
    *range = (struct range){start, start + size, type, current_device, ranges};
    ranges = range;
    pthread_mutex_unlock(&lock);
}

void list_device_memory(const char *start, size_t size) { list(start, size, cudaMemoryTypeDevice); }

void unlist_memory(const char *start) {
    pthread_mutex_lock(&lock);
    struct range **link = link_to(start), *range = *link;
    if (range) *link = range->next;
    pthread_mutex_unlock(&lock);
    free(range);
}

int cudaHostRegister(const char *start, size_t size) {
    list(start, size, cudaMemoryTypeHost);
    return SUCCESS;
}
int cudaHostUnregister(const char *start) { unlist_memory(start); return SUCCESS; }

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
    struct range *range = *link_to(place);
    if (range) {
        out->type = range->type;
        out->device = range->device;
        out->devicePointer = place;
        out->hostPointer = range->type == cudaMemoryTypeHost ? place : NULL;
    }
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}
