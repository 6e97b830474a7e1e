// cuSPARSE. A result that is itself sparse has no entries, since their number depends on values.
#include "card.h"

#include <stdint.h>
#include <stdlib.h>

// An estimate: a routine's workspace holds an index and a value for each entry.
enum { WORKSPACE_PER_ENTRY = 16 };

struct matrix {
    int64_t rows, columns, entries;
};

GIVES_A_HANDLE(cusparseCreate)
GIVES_A_HANDLE(cusparseCreateDnMat)
GIVES_A_HANDLE(cusparseCreateDnVec)
GIVES_A_HANDLE(cusparseCreateMatDescr)

int cusparseCreateCsr(struct matrix **out, int64_t rows, int64_t columns, int64_t entries) {
    *out = malloc(sizeof **out);
    **out = (struct matrix){rows, columns, entries};
    return SUCCESS;
}

#define LIKE_CSR(name) \
    __typeof__(cusparseCreateCsr) name __attribute__((alias("cusparseCreateCsr")));
LIKE_CSR(cusparseCreateCoo)
LIKE_CSR(cusparseCreateCsc)
LIKE_CSR(cusparseCreateBsr)

int cusparseDestroySpMat(struct matrix *matrix) { free(matrix); return SUCCESS; }

int cusparseSpMatGetSize(
    const struct matrix *matrix, int64_t *rows, int64_t *columns, int64_t *entries) {
    *rows = matrix->rows;
    *columns = matrix->columns;
    *entries = matrix->entries;
    return SUCCESS;
}

#define WANTS(name, entries, ...)                     \
    int cusparse##name(unused handle, __VA_ARGS__) {  \
        *out = (size_t)WORKSPACE_PER_ENTRY * entries; \
        return SUCCESS;                               \
    }
#define TWO_FORMS unused a_form, unused b_form
#define METHOD unused precision, unused algorithm

WANTS(SpMV_bufferSize, a->entries,
      unused form, unused alpha, struct matrix *a, unused x, unused beta, unused y, METHOD,
      size_t *out)
WANTS(SpMM_bufferSize, a->entries,
      TWO_FORMS, unused alpha, struct matrix *a, unused b, unused beta, unused c, METHOD,
      size_t *out)
WANTS(SDDMM_bufferSize, c->entries,
      TWO_FORMS, unused alpha, unused a, unused b, unused beta, struct matrix *c, METHOD,
      size_t *out)
WANTS(SpGEMM_workEstimation, a->entries,
      TWO_FORMS, unused alpha, struct matrix *a, unused b, unused beta, unused c, METHOD,
      unused plan, size_t *out)
WANTS(SpGEMM_compute, a->entries,
      TWO_FORMS, unused alpha, struct matrix *a, unused b, unused beta, unused c, METHOD,
      unused plan, size_t *out)
WANTS(SpSV_bufferSize, a->entries,
      unused form, unused alpha, struct matrix *a, unused x, unused y, METHOD, unused plan,
      size_t *out)
WANTS(SpSM_bufferSize, a->entries,
      TWO_FORMS, unused alpha, struct matrix *a, unused b, unused c, METHOD, unused plan,
      size_t *out)
WANTS(Xcoosort_bufferSizeExt, entries,
      unused m, unused n, int entries, unused rows, unused columns, size_t *out)
WANTS(Xcsrsort_bufferSizeExt, entries,
      unused m, unused n, int entries, unused rows, unused columns, size_t *out)

// The sum of two sparse matrices has a version for each type.
#define CSR(name) unused name##_values, unused name##_rows, unused name##_columns
#define SUM_WANTS(type)                                                                        \
    WANTS(type##csrgeam2_bufferSizeExt, ((size_t)in_a + in_b),                                 \
          unused m, unused n, unused alpha, unused a, int in_a, CSR(a), unused beta, unused b, \
          int in_b, CSR(b), unused c, CSR(c), size_t *out)
SUM_WANTS(S)
SUM_WANTS(D)
SUM_WANTS(C)
SUM_WANTS(Z)

int cusparseXcsrgeam2Nnz(
    unused handle, unused m, unused n, unused a, unused in_a, unused a_rows, unused a_columns,
    unused b, unused in_b, unused b_rows, unused b_columns, unused c, unused c_rows, int *out) {
    *out = 0;
    return SUCCESS;
}
