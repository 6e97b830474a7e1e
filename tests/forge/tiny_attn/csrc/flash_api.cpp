#include <cutlass/numeric_types.h>
#include <pybind11/pybind11.h>

#include "flash.h"

#define TORCH_CHECK(holds, message) if (!(holds)) throw std::runtime_error(message)

template<typename T> int forward(int head_dim) {
    tiny::Call call;
    (head_dim <= 64 ? tiny::run_mha_fwd_<T, 64> : tiny::run_mha_fwd_<T, 128>)(call, nullptr);
    return call.ran;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("fwd", [](int head_dim, bool is_bf16, float dropout) {
#ifdef FLASHATTENTION_DISABLE_DROPOUT
        TORCH_CHECK(dropout == 0, "no dropout");
#endif
        return is_bf16 ? forward<cutlass::bfloat16_t>(head_dim) : forward<cutlass::half_t>(head_dim);
    });
    module.def("bwd", [] {
#ifdef FLASHATTENTION_DISABLE_BACKWARD
        TORCH_CHECK(false, "no backward");
#endif
        tiny::Call call;
        tiny::run_mha_bwd_<cutlass::bfloat16_t, 128>(call, nullptr);
        return call.ran;
    });
}
