// The CPU's mask: each run of LANES Philox blocks decides four runs of LANES elements. A null `x` means `y` itself.
constexpr int LANES = 64;

extern "C" __global__ void multiply(T* y, const T* x, i64 count, RandomStream random, u32 threshold, T scale) {
    if (!x) x = y;
    Pack<u32> words = random.block(thread_index());
#pragma unroll
    for (int word = 0; word < 4; ++word) {
        i64 index = (thread_index() / LANES * 4 + word) * LANES + thread_index() % LANES;
        if (index < count) y[index] = x[index] * (words.at[word] >= threshold ? scale : T(0));
    }
}

// The same mask for a tile, whose elements lie in runs of the whole. One thread for each element.
extern "C" __global__ void multiply_runs(T* y, const T* x, i64 count, RandomStream random, u32 threshold, T scale,
                                         const i64* starts, i64 length) {
    if (thread_index() >= count) return;
    if (!x) x = y;
    i64 index = starts[thread_index() / length] + thread_index() % length;
    Pack<u32> words = random.block(index / (4 * LANES) * LANES + index % LANES);
    i32 row = i32(index / LANES % 4);
    u32 word = row == 0 ? words.at[0] : row == 1 ? words.at[1] : row == 2 ? words.at[2] : words.at[3];
    y[thread_index()] = x[thread_index()] * (word >= threshold ? scale : T(0));
}
