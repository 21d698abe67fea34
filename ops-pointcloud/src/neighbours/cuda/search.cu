// Searches by brute force, and the gradient of their distances. The queries are the clouds of `side`.

// The queries of one lane. Each target that is read from shared memory serves them all.
constexpr int OWN = 4;

// Slots without a neighbour hold −1, and 0 or, for a point of a spoiled pair, NaN.
__device__ inline void fill_slot(T* distances, i64* indices, i64 slot, Space space, Ranked<T> found, bool is_lost) {
    bool is_found = found.index != NO_POINT;
    distances[slot] = is_found ? space.finish(found.key) : is_lost ? not_a_number() : T(0);
    indices[slot] = is_found ? found.index : -1;
}

// `blocks` blocks for each pair, of which each takes OWN · WARP queries.
extern "C" __global__ void __launch_bounds__(SCAN_WARPS* WARP, 2)
    nearest(const T* x, const T* y, const i64* lengths, Space space, T* distances, i64* indices, const i64* flaws,
            int side, u32 blocks) {
    __shared__ T warp_keys[SCAN_WARPS][OWN * WARP];
    __shared__ int warp_indices[SCAN_WARPS][OWN * WARP];
    i64 pair = space.block() / blocks;
    int first = space.block() % blocks * (OWN * WARP), lane = threadIdx.x % WARP, query = first + threadIdx.x;
    Cloud queries(x, y, lengths, space, pair, side), targets(x, y, lengths, space, pair, 1 - side);
    bool is_lost = is_spoiled(flaws, pair), searches = !is_lost && first < queries.length && targets.length > 0;

    if (searches) {
        Point<T> own[OWN];
        Ranked<T> best[OWN];
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            own[k] = queries.point(min(first + k * WARP + lane, queries.length - 1));
            best[k] = {infinity(), 0};
        }
        scan_targets(
            targets, [](int) { return T(0); },
            [&](Point<T> target, int index) {
#pragma unroll
                for (int k = 0; k < OWN; ++k) {
                    T sum = space.sum(own[k], target);
                    if (sum < best[k].key) best[k] = {sum, index};
                }
            });
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            warp_keys[threadIdx.x / WARP][k * WARP + lane] = best[k].key;
            warp_indices[threadIdx.x / WARP][k * WARP + lane] = best[k].index;
        }
        __syncthreads();
    }

    if (threadIdx.x >= OWN * WARP || query >= space.size(side)) return;
    Ranked<T> found = {infinity(), NO_POINT};
    for (int warp = 0; searches && query < queries.length && warp < SCAN_WARPS; ++warp) {
        Ranked<T> candidate = {warp_keys[warp][threadIdx.x], warp_indices[warp][threadIdx.x]};
        if (candidate < found) found = candidate;
    }
    fill_slot(distances, indices, queries.first_row + query, space, found, is_lost && query < queries.length);
}

// The WARP targets that rank first after `floor`, one in each lane and in order.
__device__ inline Ranked<T> next_nearest(Space space, Point<T> own, Cloud targets, Ranked<T> floor, int wanted) {
    int lane = threadIdx.x % WARP;
    Ranked<T> kept = {infinity(), NO_POINT}, worst = kept;
    for (int first = 0; first < targets.length; first += WARP) {
        Ranked<T> seen = {infinity(), NO_POINT};
        if (first + lane < targets.length) seen = {space.sum(own, targets.point(first + lane)), first + lane};
        u32 entering = __ballot_sync(ALL_LANES, floor < seen && seen < worst);
        if (!entering) continue;
        for (; entering; entering &= entering - 1) {
            Ranked<T> newcomer = seen.of_lane(__ffs(entering) - 1), ahead = kept.of_lane(max(lane - 1, 0));
            if (newcomer < kept) kept = lane > 0 && newcomer < ahead ? ahead : newcomer;
        }
        worst = kept.of_lane(wanted - 1);
    }
    return kept;
}

// One warp for each row of x. It keeps a sorted list across its lanes, and fills a larger k in several passes.
extern "C" __global__ void k_nearest(const T* x, const T* y, const i64* lengths, Space space, T* distances,
                                     i64* indices, const i64* flaws, i64 k, i64 rows) {
    i64 row = space.thread() / WARP, pair = row / space.x_size;
    if (row >= rows) return;
    int query = row % space.x_size, lane = threadIdx.x % WARP;
    Cloud queries(x, y, lengths, space, pair, 0), targets(x, y, lengths, space, pair, 1);
    bool is_point = query < queries.length, is_lost = is_spoiled(flaws, pair);
    Ranked<T> floor = {-1, 0};
    for (i64 first = 0; first < k; first += WARP) {
        Ranked<T> found = {0, NO_POINT};
        if (is_point && !is_lost && first < targets.length) {
            found = next_nearest(space, queries.point(query), targets, floor, int(min(k - first, i64(WARP))));
            floor = found.of_lane(WARP - 1);
        }
        if (first + lane < k) fill_slot(distances, indices, row * k + first + lane, space, found, is_lost && is_point);
    }
}

// One warp for each row of x. It stops as soon as its k slots are full.
extern "C" __global__ void within_ball(const T* x, const T* y, const i64* lengths, Space space, T* distances,
                                       i64* indices, T radius, i64 k, i64 rows) {
    i64 row = space.thread() / WARP, pair = row / space.x_size, filled = 0;
    if (row >= rows) return;
    int query = row % space.x_size, lane = threadIdx.x % WARP;
    Cloud queries(x, y, lengths, space, pair, 0), targets(x, y, lengths, space, pair, 1);
    if (query < queries.length) {
        Point<T> own = queries.point(query);
        for (int first = 0; first < targets.length && filled < k; first += WARP) {
            T sum = first + lane < targets.length ? space.sum(own, targets.point(first + lane)) : infinity();
            u32 inside = __ballot_sync(ALL_LANES, sum < radius * radius);
            i64 slot = filled + __popc(inside & ((1u << lane) - 1));
            if (inside >> lane & 1 && slot < k)
                fill_slot(distances, indices, row * k + slot, space, {sum, first + lane}, false);
            filled += __popc(inside);
        }
    }
    for (i64 slot = filled + lane; slot < k; slot += WARP)
        fill_slot(distances, indices, row * k + slot, space, {0, NO_POINT}, false);
}

// One thread for each slot.
extern "C" __global__ void distances_backward(const T* x, const T* y, const i64* lengths, Space space, f64* x_totals,
                                              f64* y_totals, const i64* indices, View<const T> cotangent, int side,
                                              Divisor per_query, Divisor size, i64 count) {
    i64 slot = thread_index(), pair = slot;
    if (slot >= count || indices[slot] < 0) return;
    per_query.split(pair);
    int query = size.split(pair);
    Cloud queries(x, y, lengths, space, pair, side), targets(x, y, lengths, space, pair, 1 - side);
    add_slopes(space, queries, query, side ? y_totals : x_totals, targets, indices[slot], side ? x_totals : y_totals,
               cotangent[slot]);
}
