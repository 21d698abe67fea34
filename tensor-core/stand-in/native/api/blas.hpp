// cuBLAS: the column-major product C = α·op(A)·op(B) + β·C, alone and in strided batches.
#pragma once

#include "context.hpp"

namespace stand_in {

enum BlasStatus { BLAS_SUCCESS = 0, BLAS_NOT_INITIALIZED = 1, BLAS_INVALID_VALUE = 7, BLAS_EXECUTION_FAILED = 13,
                  BLAS_NOT_SUPPORTED = 15 };

inline char a_blas_handle;

// The upper half of a float. It rounds to even on a tie.
struct BFloat16 {
    uint16_t bits;

    operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
    void operator=(float value) {
        uint32_t wide = __builtin_bit_cast(uint32_t, value);
        bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
};

// A float that is read with the ten bits of fraction that TF32 has.
struct Tf32 {
    uint32_t bits;

    operator float() const { return __builtin_bit_cast(float, (bits + 0x1000) & ~0x1fffu); }
};

// A batch of matrices as they are stored.
template <class T>
struct Matrices {
    const char* name;
    T* first;
    long rows, columns, leading, stride;

    T* column(long matrix, long index) const { return first + matrix * stride + index * leading; }
    bool is_valid() const { return rows >= 0 && columns >= 0 && leading >= std::max(1L, rows); }

    // Whether every element has this state. If not, that is a fault.
    bool has(uint8_t needed, long count) const {
        for (long index = 0; rows > 0 && index < count * columns; index++) {
            uintptr_t start = uintptr_t(column(index / columns, index % columns));
            uint8_t state = start % sizeof(T) ? 0 : heap.region.common_state(start, rows * sizeof(T));
            if (state & needed) continue;
            record_fault(ILLEGAL_ADDRESS,
                         std::string("gemm's ") + name + (state ? " is uninitialised" : " is out of bounds"));
            return false;
        }
        return true;
    }
};

// The sums are taken in T.
template <class T, class Factor, class Result>
void multiply(const Matrices<const Factor>& a, bool transposes_a, const Matrices<const Factor>& b, bool transposes_b,
              T alpha, T beta, const Matrices<Result>& c, long matrix) {
    const long m = c.rows, k = transposes_a ? a.rows : a.columns;
    std::vector<T> packed(m * k), sums(m);
    for (long l = 0; l < k; l++) {
        for (long i = 0; i < m; i++) packed[l * m + i] = transposes_a ? a.column(matrix, i)[l] : a.column(matrix, l)[i];
    }
    for (long j = 0; j < c.columns; j++) {
        std::fill(sums.begin(), sums.end(), T(0));
        for (long l = 0; l < k; l++) {
            const T factor = transposes_b ? b.column(matrix, l)[j] : b.column(matrix, j)[l];
            for (long i = 0; i < m; i++) sums[i] += packed[l * m + i] * factor;
        }
        Result* column = c.column(matrix, j);
        for (long i = 0; i < m; i++) column[i] = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * T(column[i]);
        heap.region.mark(uintptr_t(column), m * sizeof(Result), ALLOCATED | WRITTEN);
    }
}

template <class T, class Factor, class Result>
BlasStatus gemm(void* handle, bool transposes_a, bool transposes_b, int m, int n, int k, T alpha, const Factor* first_a,
                int leading_a, long stride_a, const Factor* first_b, int leading_b, long stride_b, T beta,
                Result* first_c, int leading_c, long stride_c, int count) {
    std::lock_guard<std::mutex> guard(device_lock);
    if (handle != &a_blas_handle || !current_context) return BLAS_NOT_INITIALIZED;
    if (sticky_fault) return BLAS_EXECUTION_FAILED;
    Matrices<const Factor> a{"A", first_a, transposes_a ? k : m, transposes_a ? m : k, leading_a, stride_a};
    Matrices<const Factor> b{"B", first_b, transposes_b ? n : k, transposes_b ? k : n, leading_b, stride_b};
    Matrices<Result> c{"C", first_c, m, n, leading_c, stride_c};
    if (!a.is_valid() || !b.is_valid() || !c.is_valid() || count < 0 || (count > 1 && stride_c == 0)) {
        refuse(INVALID_VALUE, "gemm got a negative size, too small a leading dimension, or one C for a whole batch");
        return BLAS_INVALID_VALUE;
    }
    if (m > 0 && n > 0 && a.has(WRITTEN, count) && b.has(WRITTEN, count) &&
        c.has(beta == 0 ? ALLOCATED : WRITTEN, count)) {
        for (int matrix = 0; matrix < count; matrix++)
            multiply(a, transposes_a, b, transposes_b, alpha, beta, c, matrix);
    }
    return BLAS_SUCCESS;
}

#define GEMM(letter, T)                                                                                                \
    EXPORT BlasStatus cublas##letter##gemmStridedBatched(                                                              \
        void* handle, int operation_a, int operation_b, int m, int n, int k, const T* alpha, const T* a,               \
        int leading_a, long stride_a, const T* b, int leading_b, long stride_b, const T* beta, T* c, int leading_c,    \
        long stride_c, int count) {                                                                                    \
        return gemm(handle, operation_a, operation_b, m, n, k, *alpha, a, leading_a, stride_a, b, leading_b, stride_b, \
                    *beta, c, leading_c, stride_c, count);                                                             \
    }                                                                                                                  \
    EXPORT BlasStatus cublas##letter##gemm_v2(void* handle, int operation_a, int operation_b, int m, int n, int k,     \
                                              const T* alpha, const T* a, int leading_a, const T* b, int leading_b,    \
                                              const T* beta, T* c, int leading_c) {                                    \
        return gemm(handle, operation_a, operation_b, m, n, k, *alpha, a, leading_a, 0, b, leading_b, 0, *beta, c,     \
                    leading_c, 0, 1);                                                                                  \
    }
GEMM(S, float)
GEMM(D, double)
#undef GEMM

// Of the combinations that cuBLAS lists, those with factors of one half type or of TF32, and sums in float.
EXPORT BlasStatus cublasGemmStridedBatchedEx(void* handle, int operation_a, int operation_b, int m, int n, int k,
                                             const float* alpha, const void* a, int type_a, int leading_a,
                                             long stride_a, const void* b, int type_b, int leading_b, long stride_b,
                                             const float* beta, void* c, int type_c, int leading_c, long stride_c,
                                             int count, int compute_type, int) {
    enum { R_32F = 0, R_16F = 2, R_16BF = 14, COMPUTE_32F = 68, COMPUTE_32F_FAST_TF32 = 77 };
    if (compute_type == COMPUTE_32F_FAST_TF32 && type_a == R_32F && type_b == R_32F && type_c == R_32F) {
        return gemm(handle, operation_a, operation_b, m, n, k, *alpha, static_cast<const Tf32*>(a), leading_a, stride_a,
                    static_cast<const Tf32*>(b), leading_b, stride_b, *beta, static_cast<float*>(c), leading_c, stride_c,
                    count);
    }
    if (compute_type != COMPUTE_32F || type_a != type_b || (type_c != type_a && type_c != R_32F))
        return BLAS_NOT_SUPPORTED;
    auto with = [&](auto half) {
        using Half = decltype(half);
        auto into = [&](auto* result) {
            return gemm(handle, operation_a, operation_b, m, n, k, *alpha, static_cast<const Half*>(a), leading_a,
                        stride_a, static_cast<const Half*>(b), leading_b, stride_b, *beta, result, leading_c, stride_c,
                        count);
        };
        return type_c == R_32F ? into(static_cast<float*>(c)) : into(static_cast<Half*>(c));
    };
    return type_a == R_16BF ? with(BFloat16()) : type_a == R_16F ? with(_Float16()) : BLAS_NOT_SUPPORTED;
}

inline BlasStatus check_handle(void* handle) { return handle == &a_blas_handle ? BLAS_SUCCESS : BLAS_NOT_INITIALIZED; }

EXPORT BlasStatus cublasCreate_v2(void** handle) {
    return check_context() ? BLAS_NOT_INITIALIZED : (*handle = &a_blas_handle, BLAS_SUCCESS);
}

EXPORT BlasStatus cublasDestroy_v2(void* handle) { return check_handle(handle); }
EXPORT BlasStatus cublasSetStream_v2(void* handle, void*) { return check_handle(handle); }
EXPORT BlasStatus cublasSetMathMode(void* handle, int) { return check_handle(handle); }
EXPORT BlasStatus cublasSetWorkspace_v2(void* handle, void*, size_t) { return check_handle(handle); }
EXPORT BlasStatus cublasGetVersion_v2(void* handle, int* version) { return *version = 130000, check_handle(handle); }

}  // namespace stand_in
