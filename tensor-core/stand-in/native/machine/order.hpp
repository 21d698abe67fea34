// Which accesses are ordered before the running thread's, so that they cannot race with it.
#pragma once

#include "fiber.hpp"

namespace stand_in {

// A stamp says when and by whom memory was touched. From the top, its bits hold the time, whether the access was
// atomic, its spread and its thread. Time never goes back, so old stamps need no clearing.
using Stamp = uint64_t;
constexpr Stamp THREAD_BITS = MOST_THREADS - 1, SPREAD_BITS = 3 << 10, ATOMIC = 1 << 12, TICK = 1 << 13;

// Unordered reads, or atomics, share one stamp. Its spread is the smallest group that holds all their threads.
constexpr Stamp ONE_THREAD = 0 << 10, ONE_WARP = 1 << 10, ONE_BLOCK = 2 << 10, WHOLE_GRID = 3 << 10;

struct Order {
    Stamp time = 0, block_start = 0, last_barrier = 0;
    Stamp last_warp_sync[MOST_THREADS] = {};
    unsigned thread = 0;

    Stamp tick() { return time += TICK; }
    Stamp now() const { return time | thread; }

    // Whatever happened before `horizon` is over: the start of the launch, or of the block for shared memory.
    bool follows(Stamp earlier, Stamp horizon) const {
        if (earlier < horizon) return true;
        Stamp spread = earlier & SPREAD_BITS, other = earlier & THREAD_BITS;
        if (earlier < block_start || spread == WHOLE_GRID) return false;
        if (earlier < last_barrier || (spread == ONE_THREAD && other == thread)) return true;
        if (spread == ONE_BLOCK || other / 32 != thread / 32) return false;
        return earlier < last_warp_sync[thread] && earlier < last_warp_sync[other];
    }

    // The stamp that stands for both `earlier` and an access now.
    Stamp joined(Stamp earlier, Stamp horizon) const {
        if (follows(earlier, horizon)) return now();
        Stamp spread = earlier & SPREAD_BITS;
        Stamp apart = earlier < block_start                         ? WHOLE_GRID
                      : (earlier & THREAD_BITS) / 32 != thread / 32 ? ONE_BLOCK
                                                                    : ONE_WARP;
        return now() | (apart > spread ? apart : spread);
    }
};

inline Order order;

}  // namespace stand_in
