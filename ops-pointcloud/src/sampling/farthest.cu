// Keys are negated gaps, so that the first in rank is the farthest point with the lowest index.
__device__ inline Ranked<T> first_in_warp(Ranked<T> own) {
    T key = warp_min(own.key);
    return {key, warp_min(own.key == key ? own.index : NO_POINT)};
}

// One block for each cloud. `plans` has a row for each: its start and its count, which is at most its length. `gaps`
// holds each point's squared distance to the nearest chosen one, or −1 once it is chosen itself. A launch takes the
// steps from `first` to `end`, and leaves the next point in `indices`.
extern "C" __global__ void __launch_bounds__(512, 1)
    farthest(const T* x, const T* y, const i64* lengths, Space space, i64* indices, T* gaps, const i64* plans, i64 k,
             i64 first, i64 end) {
    // Steps use the two rows in turn, so one barrier is enough for each.
    __shared__ T warp_keys[2][WARP];
    __shared__ int warp_indices[2][WARP];
    Cloud cloud(x, y, lengths, space, blockIdx.x, 0);
    int count = plans[2 * blockIdx.x + 1], lane = threadIdx.x % WARP;
    indices += blockIdx.x * k;
    gaps += cloud.first_row;
    for (i64 slot = count + threadIdx.x; first == 0 && slot < k; slot += blockDim.x) indices[slot] = -1;
    if (first >= count) return;
    int newest = first == 0 ? plans[2 * blockIdx.x] : indices[first];
    if (first == 0 && threadIdx.x == 0) indices[0] = newest;

    for (int step = first; step < min(end, i64(count - 1)); ++step) {
        Point<T> chosen = cloud.point(newest);
        Ranked<T> best = {infinity(), NO_POINT};
        for (int index = threadIdx.x; index < cloud.length; index += blockDim.x) {
            T sum = space.sum(cloud.point(index), chosen);
            T gap = gaps[index] = index == newest ? T(-1) : step == 0 ? sum : min(gaps[index], sum);
            if (-gap < best.key) best = {-gap, index};
        }
        best = first_in_warp(best);
        if (lane == 0) {
            warp_keys[step % 2][threadIdx.x / WARP] = best.key;
            warp_indices[step % 2][threadIdx.x / WARP] = best.index;
        }
        __syncthreads();
        if (lane < blockDim.x / WARP) best = {warp_keys[step % 2][lane], warp_indices[step % 2][lane]};
        newest = first_in_warp(best).index;
        if (threadIdx.x == 0) indices[step + 1] = newest;
    }
}
