// cuDNN's graph API, behind convolutions and attention. Every graph has one engine, which has no
// knobs and no caveats, so nothing here turns torch away from the backend that it chose.
#include "cudnn.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum type { INT64 = 3, NUMERICAL_NOTE = 11, DESCRIPTOR = 15, BEHAVIOR_NOTE = 19, INT32 = 23 };
enum attribute {
    HEURISTIC_RESULTS = 202,
    CONFIG_KNOBS = 302,
    CONFIG_WORKSPACE = 303,
    PLAN_WORKSPACE = 402,
    TENSOR_TYPE = 901,
    TENSOR_SIZES = 902,
    TENSOR_STRIDES = 903,
    TENSOR_IS_VIRTUAL = 907,
    ENGINE_KNOBS = 1302,
};

// An estimate: enough for a convolution to transpose its input and its output, or for attention to
// sum the gradient of 16-bit queries in 32 bits.
enum { WORKSPACE_PER_LARGEST_TENSOR = 2 };

// Tensors make up an operation, operations a graph, and so on up to a plan. Each hands on the size
// of its largest tensor.
struct descriptor {
    size_t largest;
    int type, rank, is_virtual;  // these and the next are a tensor's
    int64_t sizes[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
};

static size_t largest_in(const struct descriptor *descriptor) {
    if (!descriptor->rank) return descriptor->largest;
    if (descriptor->is_virtual) return 0;  // such as attention's scores, which are never stored
    size_t size = cudnn_width(descriptor->type);
    for (int axis = 0; axis < descriptor->rank; axis++)
        if (descriptor->strides[axis]) size *= descriptor->sizes[axis];
    return size;
}

static void gather(struct descriptor *whole, struct descriptor *const *parts, int64_t count) {
    for (int64_t place = 0; place < count; place++) {
        size_t size = parts[place] ? largest_in(parts[place]) : 0;
        if (size > whole->largest) whole->largest = size;
    }
}

GIVES_A_HANDLE(cudnnCreate)

int cudnnBackendCreateDescriptor(unused kind, struct descriptor **out) {
    *out = calloc(1, sizeof **out);
    return SUCCESS;
}

int cudnnBackendDestroyDescriptor(struct descriptor *descriptor) {
    free(descriptor);
    return SUCCESS;
}

int cudnnBackendSetAttribute(
    struct descriptor *of, enum attribute name, enum type type, int64_t count, const void *values) {
    int rank = count < MOST_DIMENSIONS ? count : MOST_DIMENSIONS;
    switch (name) {
    case TENSOR_TYPE: of->type = *(const int *)values; break;
    case TENSOR_IS_VIRTUAL: of->is_virtual = *(const char *)values; break;
    case TENSOR_STRIDES: memcpy(of->strides, values, rank * sizeof *of->strides); break;
    case TENSOR_SIZES:
        memcpy(of->sizes, values, rank * sizeof *of->sizes);
        of->rank = rank;
        break;
    default:
        if (type == DESCRIPTOR) gather(of, values, count);
    }
    return SUCCESS;
}

int cudnnBackendGetAttribute(
    struct descriptor *of, enum attribute name, enum type type, int64_t room, int64_t *count,
    void *out) {
    int is_a_note = type == NUMERICAL_NOTE || type == BEHAVIOR_NOTE;
    int is_a_knob = name == CONFIG_KNOBS || name == ENGINE_KNOBS;
    if (count) *count = !is_a_note && !is_a_knob;
    if (!out || !room) return SUCCESS;

    if (name == HEURISTIC_RESULTS) gather(*(struct descriptor **)out, &of, 1);
    else if (name == CONFIG_WORKSPACE || name == PLAN_WORKSPACE)
        *(int64_t *)out = WORKSPACE_PER_LARGEST_TENSOR * of->largest;
    else if (type == INT64) *(int64_t *)out = 0;
    else if (type == INT32) *(int32_t *)out = 0;
    return SUCCESS;
}
