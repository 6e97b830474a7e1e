// CUDA's type headers include this file, which comes with nvcc and not with torch's wheels.
#pragma once

#define __device_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
