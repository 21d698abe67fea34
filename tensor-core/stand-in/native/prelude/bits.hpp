// Integer intrinsics and bit casts.
#pragma once

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (unsigned __int128)x * y >> 64;
}

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
    return __longlong_as_double((unsigned long long)high << 32 | unsigned(low));
}

#define STAND_IN_EXTREMES(Result, X, Y)                                   \
    inline Result min(X x, Y y) { return (Result)y < (Result)x ? y : x; } \
    inline Result max(X x, Y y) { return (Result)x < (Result)y ? y : x; }
#define STAND_IN_INTEGERS(T)                              \
    STAND_IN_EXTREMES(T, T, T)                            \
    STAND_IN_EXTREMES(unsigned T, unsigned T, unsigned T) \
    STAND_IN_EXTREMES(unsigned T, T, unsigned T)          \
    STAND_IN_EXTREMES(unsigned T, unsigned T, T)          \
    inline T abs(T x) { return x < 0 ? 0 - (unsigned T)x : x; }
STAND_IN_INTEGERS(int)
STAND_IN_INTEGERS(long)
STAND_IN_INTEGERS(long long)

inline long long llabs(long long x) { return abs(x); }
