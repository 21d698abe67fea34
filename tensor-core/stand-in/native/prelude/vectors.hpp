// Vector types, with the alignments that they have on a GPU, and loads through the caches.
#pragma once

#define STAND_IN_VECTORS(name, T)                                                 \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
    struct name##3 { T x, y, z; };                                                \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(uchar, unsigned char)
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(uint, unsigned)
STAND_IN_VECTORS(longlong, long long)
STAND_IN_VECTORS(ulonglong, unsigned long long)
STAND_IN_VECTORS(float, float)
STAND_IN_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
};

template <class T>
STAND_IN_INLINE T __ldg(const T* address) {
    return *address;
}
template <class T>
STAND_IN_INLINE T __ldcg(const T* address) {
    return *address;
}
template <class T>
STAND_IN_INLINE T __ldcs(const T* address) {
    return *address;
}
