// cuFFT. A plan's workspace is an estimate: one complex copy of all that it transforms.
#include "card.h"

#include <library_types.h>

static size_t width(cudaDataType complex) {
    return complex == CUDA_C_64F ? 16 : complex == CUDA_C_32F ? 8 : 4;
}

int cufftCreate(int *plan) { *plan = 1; return SUCCESS; }

int cufftXtMakePlanMany(
    unused plan, int rank, const long long *sizes, unused in_shape, unused in_stride,
    unused in_step, unused in_type, unused out_shape, unused out_stride, unused out_step,
    unused out_type, long long batch, size_t *workspace, cudaDataType precision) {
    *workspace = batch * width(precision);
    for (int axis = 0; axis < rank; axis++) *workspace *= sizes[axis];
    return SUCCESS;
}
