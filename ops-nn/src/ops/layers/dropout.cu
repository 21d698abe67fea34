// One thread for each Philox block. A null `x` means `y` itself.
extern "C" __global__ void multiply(Stored* y, const Stored* x, i64 count, RandomStream random, u32 threshold, T scale) {
    if (!x) x = y;
    Pack<u32> words = random.block(thread_index());
#pragma unroll
    for (int word = 0; word < 4; ++word) {
        i64 index = (thread_index() / LANES * 4 + word) * LANES + thread_index() % LANES;
        if (index < count) y[index] = x[index] * Drops{random, threshold, scale}.factor(words.at[word]);
    }
}

// The same mask for a tile, whose elements lie in runs of the whole. One thread for each element.
extern "C" __global__ void multiply_runs(Stored* y, const Stored* x, i64 count, RandomStream random, u32 threshold, T scale,
                                         const i64* starts, i64 length) {
    if (thread_index() >= count) return;
    if (!x) x = y;
    i64 index = starts[thread_index() / length] + thread_index() % length;
    y[thread_index()] = x[thread_index()] * Drops{random, threshold, scale}.factor_at(index);
}
