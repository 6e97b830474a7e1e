// Only these few of torch's headers, as <torch/extension.h> takes minutes to compile.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

__global__ void double_each(const float *in, float *out, int size) {
    int place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place < size) out[place] = 2 * in[place];
}

at::Tensor doubled(const at::Tensor &in) {
    at::Tensor out = at::empty_like(in);
    int size = in.numel(), block = 256;
    double_each<<<(size + block - 1) / block, block, 0, c10::cuda::getCurrentCUDAStream()>>>(
        in.data_ptr<float>(), out.data_ptr<float>(), size);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

TORCH_LIBRARY(doubling, library) { library.def("doubled", doubled); }
