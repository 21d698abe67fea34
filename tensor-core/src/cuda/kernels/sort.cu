// A bitonic sort of pairs of a key and an index. No two pairs are equal, so it is stable. Lines are padded to a power
// of two with pairs that go last, and lie end to end.

constexpr int TILE = 1024;

// Unsigned numbers in the order of the values, with both zeros equal and NaN above all.
__device__ inline u64 key_of(T value) {
    constexpr u64 SIGN = 1ULL << 63;
    if constexpr (IS_FLOAT) {
        if (is_nan(value)) return ~0ULL;
        u64 bits = value == 0 ? 0 : u64(__double_as_longlong(f64(value)));
        return bits & SIGN ? ~bits : bits | SIGN;
    }
    return u64(i64(value)) ^ SIGN;
}

extern "C" __global__ void make_pairs(u64* keys, i64* indices, View<const T> x, i64 count, Divisor padded, i64 length,
                                      bool is_descending) {
    i64 place = thread_index(), line = place;
    if (place >= count) return;
    i64 index = padded.split(line);
    keys[place] = index < length ? key_of(x[line * length + index]) ^ (is_descending ? ~0ULL : 0) : ~0ULL;
    indices[place] = index;
}

// One comparison in the merge of runs of `size`. The merge's first step compares mirrored places.
__device__ inline void order_pair(u64* keys, i64* indices, i64 pair, i64 size, i64 distance) {
    i64 low = 2 * pair - (pair & (distance - 1)), high = low ^ (2 * distance == size ? size - 1 : distance);
    u64 low_key = keys[low], high_key = keys[high];
    i64 low_index = indices[low], high_index = indices[high];
    if (low_key > high_key || (low_key == high_key && low_index > high_index)) {
        keys[low] = high_key, keys[high] = low_key;
        indices[low] = high_index, indices[high] = low_index;
    }
}

// One step that reaches across tiles.
extern "C" __global__ void merge_far(u64* keys, i64* indices, i64 count, i64 size, i64 distance) {
    if (2 * thread_index() < count) order_pair(keys, indices, thread_index(), size, distance);
}

// All steps within a tile, of the merges from `smallest` to `largest`.
extern "C" __global__ void merge_near(u64* keys, i64* indices, i64 count, i64 smallest, i64 largest) {
    __shared__ u64 near_keys[TILE];
    __shared__ i64 near_indices[TILE];
    i64 start = i64(blockIdx.x) * TILE;
    int own = int(smaller(i64(TILE), count - start));
    for (int k = threadIdx.x; k < own; k += blockDim.x) {
        near_keys[k] = keys[start + k], near_indices[k] = indices[start + k];
    }
    __syncthreads();
    for (i64 size = smallest; size <= largest; size *= 2) {
        for (i64 distance = smaller(size, i64(TILE)) / 2; distance > 0; distance /= 2) {
            for (int pair = threadIdx.x; 2 * pair < own; pair += blockDim.x) {
                order_pair(near_keys, near_indices, pair, size, distance);
            }
            __syncthreads();
        }
    }
    for (int k = threadIdx.x; k < own; k += blockDim.x) {
        keys[start + k] = near_keys[k], indices[start + k] = near_indices[k];
    }
}
