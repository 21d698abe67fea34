// A thread's place, barriers, votes and shuffles.
#pragma once

// They are constant as far as one thread can tell, and the sanitizer leaves constants alone.
extern const uint3 threadIdx asm("stand_in_thread_index"), blockIdx asm("stand_in_block_index");
extern const dim3 blockDim asm("stand_in_block_size"), gridDim asm("stand_in_grid_size");
static const int warpSize = 32;

extern "C" int stand_in_barrier(bool vote);
extern "C" unsigned long long stand_in_meet(stand_in::Meeting, unsigned mask, unsigned long long value,
                                            unsigned source);

STAND_IN_INLINE void __syncthreads() { stand_in_barrier(false); }
STAND_IN_INLINE int __syncthreads_count(int vote) { return stand_in_barrier(vote); }
STAND_IN_INLINE int __syncthreads_or(int vote) { return stand_in_barrier(vote) != 0; }
STAND_IN_INLINE int __syncthreads_and(int vote) { return stand_in_barrier(!vote) == 0; }

STAND_IN_INLINE void __syncwarp(unsigned mask = ~0u) { stand_in_meet(stand_in::Meeting::Sync, mask, 0, 0); }

STAND_IN_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
    return stand_in_meet(stand_in::Meeting::Ballot, mask, vote, 0);
}

STAND_IN_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
STAND_IN_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

namespace stand_in {

inline unsigned lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// The lane to read from. A warp is cut into groups of `width`, and a lane whose source is beyond its group reads
// itself.
inline unsigned lane_at(unsigned index, unsigned width) { return (lane() & -width) | (index & (width - 1)); }
inline unsigned lane_below(unsigned delta, unsigned width) { return lane() % width < delta ? lane() : lane() - delta; }
inline unsigned lane_above(unsigned delta, unsigned width) {
    return lane() % width + delta < width ? lane() + delta : lane();
}
inline unsigned lane_across(unsigned bits, unsigned width) {
    return (lane() ^ bits) > (lane() | (width - 1)) ? lane() : lane() ^ bits;
}

}  // namespace stand_in

#define STAND_IN_SHUFFLE(name, source, T, Bits)                                                      \
    STAND_IN_INLINE T name(unsigned mask, T value, unsigned operand, int width = 32) {               \
        Bits bits = stand_in_meet(stand_in::Meeting::Shuffle, mask, __builtin_bit_cast(Bits, value), \
                                  stand_in::source(operand, width));                                 \
        return __builtin_bit_cast(T, bits);                                                          \
    }
#define STAND_IN_EXCHANGES(T, Bits)                                                               \
    STAND_IN_SHUFFLE(__shfl_sync, lane_at, T, Bits)                                               \
    STAND_IN_SHUFFLE(__shfl_up_sync, lane_below, T, Bits)                                         \
    STAND_IN_SHUFFLE(__shfl_down_sync, lane_above, T, Bits)                                       \
    STAND_IN_SHUFFLE(__shfl_xor_sync, lane_across, T, Bits)                                       \
    STAND_IN_INLINE unsigned __match_any_sync(unsigned mask, T value) {                           \
        return stand_in_meet(stand_in::Meeting::Match, mask, __builtin_bit_cast(Bits, value), 0); \
    }
STAND_IN_EXCHANGES(int, unsigned)
STAND_IN_EXCHANGES(unsigned, unsigned)
STAND_IN_EXCHANGES(float, unsigned)
STAND_IN_EXCHANGES(long, unsigned long)
STAND_IN_EXCHANGES(unsigned long, unsigned long)
STAND_IN_EXCHANGES(long long, unsigned long)
STAND_IN_EXCHANGES(unsigned long long, unsigned long)
STAND_IN_EXCHANGES(double, unsigned long)
