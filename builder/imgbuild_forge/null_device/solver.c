// cuSOLVER. torch asks how much workspace each routine wants, and allocates it. These are
// estimates, as a number of copies of the matrix.
#include "card.h"

#include <library_types.h>
#include <limits.h>
#include <stdint.h>

enum { TO_FACTORISE = 1, FOR_A_SPECTRUM = 4 };

GIVES_A_HANDLE(cusolverDnCreate)
GIVES_A_HANDLE(cusolverDnCreateParams)
GIVES_A_HANDLE(cusolverDnCreateGesvdjInfo)
GIVES_A_HANDLE(cusolverDnCreateSyevjInfo)

// The older routines come in a version for each type, and count in elements.
#define WANTS(name, elements, ...)                                  \
    int cusolverDn##name##_bufferSize(unused handle, __VA_ARGS__) { \
        int64_t wanted = (int64_t)elements;                         \
        *out = wanted < INT_MAX ? wanted : INT_MAX;                 \
        return SUCCESS;                                             \
    }
#define PAIR_WANTS(real, complex, ...)                      \
    WANTS(S##real, __VA_ARGS__) WANTS(D##real, __VA_ARGS__) \
    WANTS(C##complex, __VA_ARGS__) WANTS(Z##complex, __VA_ARGS__)
#define EACH_WANTS(name, ...) PAIR_WANTS(name, name, __VA_ARGS__)
#define MATRIX(name) unused name, unused name##_stride

EACH_WANTS(getrf, TO_FACTORISE * m * n, int m, int n, MATRIX(a), int *out)
EACH_WANTS(geqrf, TO_FACTORISE * m * n, int m, int n, MATRIX(a), int *out)
EACH_WANTS(potrf, TO_FACTORISE * n * n, unused half, int n, MATRIX(a), int *out)
EACH_WANTS(sytrf, TO_FACTORISE * n * n, int n, MATRIX(a), int *out)
PAIR_WANTS(orgqr, ungqr, TO_FACTORISE * m * n,
           int m, int n, unused k, MATRIX(a), unused tau, int *out)
PAIR_WANTS(ormqr, unmqr, TO_FACTORISE * m * n,
           unused side, unused form, int m, int n, unused k, MATRIX(a), unused tau, MATRIX(c),
           int *out)

PAIR_WANTS(syevd, heevd, FOR_A_SPECTRUM * n * n,
           unused job, unused half, int n, MATRIX(a), unused w, int *out)
PAIR_WANTS(syevj, heevj, FOR_A_SPECTRUM * n * n,
           unused job, unused half, int n, MATRIX(a), unused w, int *out)
PAIR_WANTS(syevjBatched, heevjBatched, FOR_A_SPECTRUM * n * n * batch,
           unused job, unused half, int n, MATRIX(a), unused w, int *out, unused options, int batch)
EACH_WANTS(gesvd, FOR_A_SPECTRUM * m * n, int m, int n, int *out)
EACH_WANTS(gesvdj, FOR_A_SPECTRUM * m * n,
           unused job, unused thin, int m, int n, MATRIX(a), unused s, MATRIX(u), MATRIX(v),
           int *out)
EACH_WANTS(gesvdjBatched, FOR_A_SPECTRUM * m * n * batch,
           unused job, int m, int n, MATRIX(a), unused s, MATRIX(u), MATRIX(v), int *out,
           unused options, int batch)
EACH_WANTS(gesvdaStridedBatched, FOR_A_SPECTRUM * m * n * batch,
           unused job, unused rank, int m, int n, MATRIX(a), unused a_step, unused s, unused s_step,
           MATRIX(u), unused u_step, MATRIX(v), unused v_step, int *out, int batch)

// The newer ones are told the type, and count in bytes, on the device and on the host.
static size_t width(cudaDataType type) {
    return type == CUDA_R_32F ? 4 : type == CUDA_C_64F ? 16 : 8;
}

#define X_WANTS(name, elements, ...)                                 \
    int cusolverDnX##name##_bufferSize(unused handle, __VA_ARGS__) { \
        *device = width(type) * elements;                            \
        *host = 0;                                                   \
        return SUCCESS;                                              \
    }
#define INPUT cudaDataType type, MATRIX(a)
#define TYPED(name) unused name##_type, unused name
#define SIZES size_t *device, size_t *host

X_WANTS(potrf, TO_FACTORISE * n * n,
        unused options, unused half, int64_t n, INPUT, unused precision, SIZES)
X_WANTS(geqrf, TO_FACTORISE * m * n,
        unused options, int64_t m, int64_t n, INPUT, TYPED(tau), unused precision, SIZES)
X_WANTS(sytrs, TO_FACTORISE * n * columns,
        unused half, int64_t n, int64_t columns, INPUT, unused pivots, TYPED(b), unused b_stride,
        SIZES)
X_WANTS(syevd, FOR_A_SPECTRUM * n * n,
        unused options, unused job, unused half, int64_t n, INPUT, TYPED(w), unused precision,
        SIZES)
X_WANTS(syevBatched, FOR_A_SPECTRUM * n * n * batch,
        unused options, unused job, unused half, int64_t n, INPUT, TYPED(w), unused precision,
        SIZES, int64_t batch)
X_WANTS(geev, FOR_A_SPECTRUM * n * n,
        unused options, unused left_job, unused right_job, int64_t n, INPUT, TYPED(w), TYPED(left),
        unused left_stride, TYPED(right), unused right_stride, unused precision, SIZES)

// For batches torch turns to cuBLAS, which leaves its verdict on the arguments in host memory.
#define ACCEPTS(name, ...) \
    int cublas##name##Batched(unused handle, __VA_ARGS__, int *out) { *out = 0; return SUCCESS; }
#define EACH_ACCEPTS(name, ...)                                 \
    ACCEPTS(S##name, __VA_ARGS__) ACCEPTS(D##name, __VA_ARGS__) \
    ACCEPTS(C##name, __VA_ARGS__) ACCEPTS(Z##name, __VA_ARGS__)

EACH_ACCEPTS(geqrf, unused m, unused n, MATRIX(a), unused tau)
EACH_ACCEPTS(getrs, unused form, unused n, unused columns, MATRIX(a), unused pivots, MATRIX(b))
EACH_ACCEPTS(gels, unused form, unused m, unused n, unused columns, MATRIX(a), MATRIX(c))
