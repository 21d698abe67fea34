// The maths functions, from the host's library. Each has a name for double, one for float, and an overload.
#pragma once

#define STAND_IN_UNARY(name)          \
    extern "C" double name(double);   \
    extern "C" float name##f(float);  \
    inline float name(float x) { return name##f(x); }
STAND_IN_UNARY(exp) STAND_IN_UNARY(exp2) STAND_IN_UNARY(exp10) STAND_IN_UNARY(expm1)
STAND_IN_UNARY(log) STAND_IN_UNARY(log2) STAND_IN_UNARY(log10) STAND_IN_UNARY(log1p)
STAND_IN_UNARY(sin) STAND_IN_UNARY(cos) STAND_IN_UNARY(tan)
STAND_IN_UNARY(asin) STAND_IN_UNARY(acos) STAND_IN_UNARY(atan)
STAND_IN_UNARY(sinh) STAND_IN_UNARY(cosh) STAND_IN_UNARY(tanh)
STAND_IN_UNARY(asinh) STAND_IN_UNARY(acosh) STAND_IN_UNARY(atanh)
STAND_IN_UNARY(sqrt) STAND_IN_UNARY(cbrt) STAND_IN_UNARY(fabs)
STAND_IN_UNARY(erf) STAND_IN_UNARY(erfc) STAND_IN_UNARY(lgamma) STAND_IN_UNARY(tgamma)
STAND_IN_UNARY(floor) STAND_IN_UNARY(ceil) STAND_IN_UNARY(trunc)
STAND_IN_UNARY(round) STAND_IN_UNARY(rint) STAND_IN_UNARY(nearbyint)

#define STAND_IN_BINARY(name)               \
    extern "C" double name(double, double); \
    extern "C" float name##f(float, float); \
    inline float name(float x, float y) { return name##f(x, y); }
STAND_IN_BINARY(pow) STAND_IN_BINARY(atan2) STAND_IN_BINARY(hypot)
STAND_IN_BINARY(fmin) STAND_IN_BINARY(fmax) STAND_IN_BINARY(fdim)
STAND_IN_BINARY(fmod) STAND_IN_BINARY(remainder) STAND_IN_BINARY(copysign) STAND_IN_BINARY(nextafter)

extern "C" {
double ldexp(double, int), scalbn(double, int), frexp(double, int*), nan(const char*);
float ldexpf(float, int), scalbnf(float, int), frexpf(float, int*), nanf(const char*);
long long llrint(double), llrintf(float), llround(double), llroundf(float);
int ilogb(double), ilogbf(float);
extern unsigned long long stand_in_multiply_adds;
}

namespace stand_in {

STAND_IN_UNCHECKED inline void count_multiply_add() { stand_in_multiply_adds++; }

// Hides where a value came from, so that it is not fused with what follows.
template <class T>
STAND_IN_INLINE T rounded(T x) {
    asm("" : "+x"(x));
    return x;
}

}  // namespace stand_in

inline double fma(double x, double y, double z) { return stand_in::count_multiply_add(), __builtin_fma(x, y, z); }
inline float fmaf(float x, float y, float z) { return stand_in::count_multiply_add(), __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
inline float frexp(float x, int* exponent) { return frexpf(x, exponent); }

// What the host's library lacks.
#define STAND_IN_DERIVED(name, formula)                \
    inline double name(double x) { return formula; }   \
    inline float name##f(float x) { return name(double(x)); } \
    inline float name(float x) { return name##f(x); }
STAND_IN_DERIVED(rsqrt, 1 / sqrt(x))
STAND_IN_DERIVED(normcdf, erfc(-x * 0.70710678118654752440) / 2)
// With n the nearest integer, sin πx = (−1)ⁿ sin π(x − n) and cos πx = (−1)ⁿ sin π(½ − |x − n|).
STAND_IN_DERIVED(sinpi, (fmod(rint(x), 2.0) ? -1 : 1) * sin(3.14159265358979323846 * (x - rint(x))))
STAND_IN_DERIVED(cospi, (fmod(rint(x), 2.0) ? -1 : 1) * sin(3.14159265358979323846 * (0.5 - fabs(x - rint(x)))))

#define STAND_IN_FLOATS(T, letter)                                                             \
    inline T abs(T x) { return fabs(x); }                                                      \
    inline T min(T x, T y) { return fmin(x, y); }                                              \
    inline T max(T x, T y) { return fmax(x, y); }                                              \
    inline bool isnan(T x) { return __builtin_isnan(x); }                                      \
    inline bool isinf(T x) { return __builtin_isinf(x); }                                      \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }                                \
    inline bool signbit(T x) { return __builtin_signbit(x); }                                  \
    inline void sincos(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); }          \
    inline void sincospi(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }    \
    inline T __##letter##add_rn(T x, T y) { return stand_in::rounded(x) + stand_in::rounded(y); }\
    inline T __##letter##sub_rn(T x, T y) { return stand_in::rounded(x) - stand_in::rounded(y); }\
    inline T __##letter##mul_rn(T x, T y) { return stand_in::rounded(x * y); }                 \
    inline T __##letter##div_rn(T x, T y) { return x / y; }                                    \
    inline T __##letter##rcp_rn(T x) { return 1 / x; }                                         \
    inline T __##letter##sqrt_rn(T x) { return sqrt(x); }
STAND_IN_FLOATS(float, f)
STAND_IN_FLOATS(double, d)

inline void sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
inline void sincospif(float x, float* sine, float* cosine) { sincospi(x, sine, cosine); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

// The fast forms are less accurate on a GPU than here.
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
