// What tests may ask about the calls of their own thread.
#pragma once

#include <utility>

#include "../interface.hpp"
#include "../system.hpp"

// Kernels add to this, and only one runs at a time.
extern "C" {
__attribute__((visibility("default"))) unsigned long long stand_in_multiply_adds = 0;
}

namespace stand_in {

inline thread_local Counts counts;

EXPORT void stand_in_take_counts(Counts* result) { *result = std::exchange(counts, {}); }

}  // namespace stand_in
