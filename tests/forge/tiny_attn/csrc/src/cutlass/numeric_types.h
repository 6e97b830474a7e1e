#pragma once

namespace cutlass {
struct half_t {};
struct bfloat16_t {};
}
