// The CPU's mask: each run of LANES Philox blocks decides four runs of LANES elements. A null `x` means `y` itself.
extern "C" __global__ void multiply(T* y, const T* x, i64 count, RandomStream random, u32 threshold, T scale) {
    constexpr int LANES = 64;
    if (!x) x = y;
    Pack<u32> words = random.block(thread_index());
#pragma unroll
    for (int word = 0; word < 4; ++word) {
        i64 index = (thread_index() / LANES * 4 + word) * LANES + thread_index() % LANES;
        if (index < count) y[index] = x[index] * (words.at[word] >= threshold ? scale : T(0));
    }
}
