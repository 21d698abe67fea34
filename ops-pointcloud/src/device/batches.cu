// Passes over whole batches.

// One block for each pair along x and each side along y.
extern "C" __global__ void __launch_bounds__(512, 1)
    find_flaws(const T* x, const T* y, const i64* lengths, Space space, i64* flaws) {
    Cloud cloud(x, y, lengths, space, blockIdx.x, blockIdx.y);
    i64 count = i64(cloud.length) * cloud.dimension, first = count;
    for (i64 place = threadIdx.x; place < count; place += blockDim.x) {
        if (!is_finite(cloud.coordinates[place])) first = min(first, place);
    }
    first = block_min(first);
    if (threadIdx.x == 0)
        flaws[i64(blockIdx.x) * gridDim.y + blockIdx.y] = first < count ? first / cloud.dimension : NO_POINT;
}

extern "C" __global__ void mark_points(const T* x, const T* y, const i64* lengths, Space space, bool* mask, i64 count) {
    i64 row = thread_index();
    if (row < count) mask[row] = row % space.x_size < Cloud(x, y, lengths, space, row / space.x_size, 0).length;
}

// Rounds the sums of a gradient. The points of a spoiled pair get NaN, and padding keeps its 0.
extern "C" __global__ void round_gradient(const T* x, const T* y, const i64* lengths, Space space, T* gradient,
                                          const f64* totals, const i64* flaws, int side, Divisor per_cloud, i64 count) {
    i64 place = thread_index(), pair = place;
    if (place >= count) return;
    i64 within = per_cloud.split(pair);
    bool is_point = within < i64(Cloud(x, y, lengths, space, pair, side).length) * space.dimension();
    gradient[place] = is_point && is_spoiled(flaws, pair) ? not_a_number() : T(totals[place]);
}
