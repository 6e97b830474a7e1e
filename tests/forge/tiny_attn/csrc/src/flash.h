#pragma once

#include <cuda_runtime_api.h>

namespace tiny {

struct Call {
    int ran;  // the head dim of the unit that answered
};

template<typename T, int HeadDim> void run_mha_fwd_(Call &, cudaStream_t);
template<typename T, int HeadDim> void run_mha_bwd_(Call &, cudaStream_t);

}
