// The sums of `fingerprint.rs`, with its constants. Integers add up to the same in any order.

constexpr int LANES = 16, HEADROOM = 12;
constexpr u32 GOLDEN = 0x9e3779b9u;

__device__ inline u64 term(f32 value, u32 phase) {
    u32 bits = is_nan(value) ? ~0u : value == 0 ? 0u : u32(__float_as_int(value));
    u32 angle = bits * 0x48c3u + phase;
    return u64((angle >> 31 ? 0u - angle : angle) >> HEADROOM) << 32;
}

template <class E> __device__ inline u64 term(E value, u32 phase) {
    u64 bits = is_nan(value) ? ~u64(0) : f64(value) == 0 ? u64(0) : u64(__double_as_longlong(f64(value)));
    u64 angle = bits * 0x2461du + (u64(phase) << 32);
    return (angle >> 63 ? u64(0) - angle : angle) >> HEADROOM;
}

// Each row of blocks takes one region of `region_len` elements. `sums` starts at zero.
extern "C" __global__ void fingerprint(i64* sums, View<const Stored> x, i64 count, i64 region_len) {
    i64 start = blockIdx.y * region_len, end = smaller(count, start + region_len);
    u64 sum = 0;
    for (i64 index = start + thread_index(); index < end; index += thread_count()) {
        u32 counter = u32(index) * GOLDEN;
        sum += term(T(x[index]), (counter ^ (counter >> 15)) * GOLDEN);
    }
    sum += __shfl_xor_sync(ALL_LANES, sum, LANES);
    u64* total = reinterpret_cast<u64*>(sums) + blockIdx.y * LANES + threadIdx.x % LANES;
    if (threadIdx.x % WARP < LANES) atomicAdd(total, sum);
}
