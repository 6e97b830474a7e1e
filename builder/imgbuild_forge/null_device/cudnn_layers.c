// cuDNN's older API, behind batch norm, dropout and the CTC loss. torch reads back a tensor's
// shape, and allocates whatever size it is told.
#include "cudnn.h"

#include <stdlib.h>
#include <string.h>

struct tensor {
    int type, rank, sizes[MOST_DIMENSIONS];
};

static size_t bytes_in(const struct tensor *tensor) {
    size_t size = cudnn_width(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) size *= tensor->sizes[axis];
    return size;
}

int cudnnCreateTensorDescriptor(struct tensor **out) {
    *out = calloc(1, sizeof **out);
    return SUCCESS;
}

int cudnnDestroyTensorDescriptor(struct tensor *tensor) { free(tensor); return SUCCESS; }

int cudnnSetTensorNdDescriptor(struct tensor *tensor, int type, int rank, const int *sizes) {
    *tensor = (struct tensor){type, rank < MOST_DIMENSIONS ? rank : MOST_DIMENSIONS};
    memcpy(tensor->sizes, sizes, tensor->rank * sizeof *sizes);
    return SUCCESS;
}

int cudnnGetTensorNdDescriptor(
    const struct tensor *tensor, int room, int *type, int *rank, int *sizes) {
    *type = tensor->type;
    *rank = tensor->rank;
    memcpy(sizes, tensor->sizes, (room < *rank ? room : *rank) * sizeof *sizes);
    return SUCCESS;
}

GIVES_A_HANDLE(cudnnCreateDropoutDescriptor)

// It must not be zero. The size is of the order of a real card's, and is allocated once.
int cudnnDropoutGetStatesSize(unused handle, size_t *out) { *out = 1 << 20; return SUCCESS; }

// Batch norm's own memory goes by channels, which is next to nothing beside its input.
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    unused handle, unused mode, unused fusion, unused x, unused z, unused y, unused statistics,
    unused activation, size_t *out) {
    *out = 0;
    return SUCCESS;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    unused handle, unused mode, unused fusion, unused x, unused y, unused dy, unused dz, unused dx,
    unused statistics, unused activation, size_t *out) {
    *out = 0;
    return SUCCESS;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    unused handle, unused mode, unused fusion, unused activation, unused x, size_t *out) {
    *out = 0;
    return SUCCESS;
}

// An estimate: one table for each direction of the CTC's recursion.
int cudnnGetCTCLossWorkspaceSize_v8(
    unused handle, unused algorithm, unused loss, const struct tensor *chances, unused gradients,
    size_t *out) {
    *out = 2 * bytes_in(chances);
    return SUCCESS;
}

int cudnnGetCTCLossWorkspaceSize(
    unused handle, const struct tensor *chances, unused gradients, unused labels,
    unused label_lengths, unused input_lengths, unused algorithm, unused loss, size_t *out) {
    return cudnnGetCTCLossWorkspaceSize_v8(handle, algorithm, loss, chances, gradients, out);
}
