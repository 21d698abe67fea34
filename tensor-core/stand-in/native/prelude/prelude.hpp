// What NVRTC gives a kernel without any include. It uses no standard header, so that it compiles in milliseconds.
#pragma once

#define __CUDA_ARCH__ 900
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1

#define __device__
#define __host__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : __trap())

// For the prelude's own accesses, which the checks must not see.
#define STAND_IN_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
// For functions whose faults should point at their caller.
#define STAND_IN_INLINE __attribute__((always_inline)) inline

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;

extern "C" {
void* memcpy(void* to, const void* from, size_t size);
void* memset(void* to, int byte, size_t size);
[[noreturn]] void __trap() asm("stand_in_trap");
}

#include "../interface.hpp"
#include "vectors.hpp"
#include "bits.hpp"
#include "maths.hpp"
#include "threads.hpp"
#include "atomics.hpp"
#include "entry.hpp"
