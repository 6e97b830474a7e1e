// CUDA graphs record nothing. But torch's allocator and its random numbers act otherwise on a
// stream that is being captured, so that much is tracked, for one capture at a time.
#include "card.h"

#include <cuda.h>
#include <driver_types.h>
#include <pthread.h>
#include <stdlib.h>

static struct {
    unsigned long long id;
    void *graph;
    void **members;  // the first stream, the events recorded on a member, and who waits for those
    size_t count;
} capture;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int is_member(void *handle) {
    int found = 0;
    pthread_mutex_lock(&lock);
    for (size_t each = 0; each < capture.count; each++) found |= capture.members[each] == handle;
    pthread_mutex_unlock(&lock);
    return found;
}

static void join(void *handle) {
    if (is_member(handle)) return;
    pthread_mutex_lock(&lock);
    capture.members = realloc(capture.members, (capture.count + 1) * sizeof handle);
    capture.members[capture.count++] = handle;
    pthread_mutex_unlock(&lock);
}

int cudaStreamBeginCapture(void *stream) {
    capture.id++;
    capture.graph = new_handle();
    join(stream);
    return SUCCESS;
}

int cudaStreamEndCapture(void *stream, void **graph) {
    if (!is_member(stream)) return cudaErrorIllegalState;
    pthread_mutex_lock(&lock);
    capture.count = 0;
    pthread_mutex_unlock(&lock);
    *graph = capture.graph;
    return SUCCESS;
}

int cudaEventRecord(void *event, void *stream) {
    if (is_member(stream)) join(event);
    return SUCCESS;
}

int cudaEventRecordWithFlags(void *event, void *stream, unsigned flags) {
    return flags & cudaEventRecordExternal ? SUCCESS : cudaEventRecord(event, stream);
}

int cudaStreamWaitEvent(void *stream, void *event) {
    if (is_member(event)) join(stream);
    return SUCCESS;
}

int cudaStreamIsCapturing(void *stream, int *status) {
    *status = is_member(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return SUCCESS;
}

int cudaStreamGetCaptureInfo_v3(
    void *stream, int *status, unsigned long long *id, void **graph, void **last_nodes,
    void **edges, size_t *count) {
    if (id) *id = capture.id;
    if (graph) *graph = capture.graph;
    if (last_nodes) *last_nodes = NULL;
    if (edges) *edges = NULL;
    if (count) *count = 0;
    return cudaStreamIsCapturing(stream, status);
}

int cudaStreamGetCaptureInfo_v2(
    void *stream, int *status, unsigned long long *id, void **graph, void **last_nodes,
    size_t *count) {
    return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, last_nodes, NULL, count);
}

// The plain name is the first version until CUDA 13, and the third from there on.
#if CUDA_VERSION < 13000
int cudaStreamGetCaptureInfo(void *stream, int *status, unsigned long long *id) {
    return cudaStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}
#else
__typeof__(cudaStreamGetCaptureInfo_v3) cudaStreamGetCaptureInfo
    __attribute__((alias("cudaStreamGetCaptureInfo_v3")));
#endif

// One node, as torch warns of a graph that has none.
int cudaGraphGetNodes(void *graph, void **nodes, size_t *count) {
    if (nodes && *count) *nodes = graph;
    *count = 1;
    return SUCCESS;
}

GIVES_A_HANDLE(cudaGraphInstantiate)
GIVES_A_HANDLE(cudaGraphInstantiateWithFlags)
GIVES_A_HANDLE(cudaUserObjectCreate)
