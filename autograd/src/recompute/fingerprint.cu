// Each block leaves nine sums: of the squares, and of the elements under eight patterns of signs.

constexpr int PROJECTIONS = 8;

// A thread takes 16 elements for each block of random words. They lie a whole grid apart, so that reads are coalesced.
extern "C" __global__ void fingerprint(f64* totals, View<const T> x, i64 count, RandomStream signs) {
    f64 squares = 0, sums[PROJECTIONS] = {};
    for (i64 first = thread_index(); first < count; first += 16 * thread_count()) {
        Pack<u32> words = signs.block(first);
#pragma unroll
        for (int word = 0; word < 4; ++word) {
            for (int byte = 0; byte < 4; ++byte) {
                i64 index = first + (4 * word + byte) * thread_count();
                if (index >= count) break;
                f64 value = f64(x[index]);
                squares += value * value;
#pragma unroll
                for (int k = 0; k < PROJECTIONS; ++k) sums[k] += words.at[word] >> (8 * byte + k) & 1 ? -value : value;
            }
        }
    }
    totals += blockIdx.x * (1 + PROJECTIONS);
    squares = block_sum(squares);
    if (threadIdx.x == 0) totals[0] = squares;
#pragma unroll
    for (int k = 0; k < PROJECTIONS; ++k) {
        f64 sum = block_sum(sums[k]);
        if (threadIdx.x == 0) totals[1 + k] = sum;
    }
}
