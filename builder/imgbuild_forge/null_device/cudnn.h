// What the three parts of cuDNN share. Its numbers are part of its ABI, so its headers, which need
// nvcc's, can be done without.
#pragma once

#include "card.h"

enum { MOST_DIMENSIONS = 12 };

// The bytes in one element of a cudnnDataType_t.
static inline size_t cudnn_width(int type) {
    static const size_t by_type[] = {4, 8, 2, 1, 4, 4, 1, 4, 32, 2, 8};
    return type < (int)(sizeof by_type / sizeof *by_type) ? by_type[type] : 1;
}

struct tensor;
int cudnnSetTensorNdDescriptor(struct tensor *tensor, int type, int rank, const int *sizes);
