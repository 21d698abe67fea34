// The nearest points in three dimensions, through boxes. A cloud is sorted along a Hilbert curve and cut into tiles of WARP
// points. Each tile has a box, each WARP boxes have a box around them, and so on. A warp takes one tile of queries down that
// tree, into the nearest box first. It follows `search.cu`, and gives the same results.

constexpr int LEVELS = 5, CURVE_BITS = 20;

// `first` is the lowest index of its points.
struct Box {
    T low[3], high[3];
    i64 first;

    // No sum between a point in this box and one from `from` to `to` is less, since rounding keeps the order of numbers.
    __device__ Ranked<T> least(Space space, const T* from, const T* to) const {
        T sum = 0;
        for (int axis = 0; axis < 3; ++axis) sum = space.add_term(sum, max(max(low[axis] - to[axis], from[axis] - high[axis]), T(0)));
        return {sum, int(first)};
    }

    // The box around those of all lanes.
    __device__ Box of_warp() const {
        Box all;
        for (int axis = 0; axis < 3; ++axis) all.low[axis] = warp_min(low[axis]), all.high[axis] = -warp_min(-high[axis]);
        all.first = warp_min(first);
        return all;
    }
};

// The boxes of a level, counted from 0 for the tiles, for so many points. Each cloud has all its levels, one after another.
__device__ inline int box_count(int points, int level) { return ((points - 1) >> 5 * (level + 1)) + 1; }
__device__ inline i64 level_start(i64 pair, int size, int level) {
    i64 start = 0;
    for (int other = 0; other < LEVELS; ++other) start += (pair + (other < level)) * box_count(size, other);
    return start;
}

// Skilling's way from the cell's coordinates to its place on the curve.
__device__ inline i64 hilbert_place(u32 (&cell)[3]) {
    for (u32 bit = 1u << (CURVE_BITS - 1); bit > 1; bit /= 2) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            u32 swapped = cell[axis] & bit ? 0 : (cell[0] ^ cell[axis]) & (bit - 1);
            cell[0] ^= cell[axis] & bit ? bit - 1 : swapped;
            cell[axis] ^= swapped;
        }
    }
    i64 place = 0;
    for (int bit = CURVE_BITS - 1; bit >= 0; --bit) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) place = 2 * place + ((place ^ cell[axis] >> bit) & 1);
    }
    return place;
}

// One warp for each box of a level. Without an `order`, the tiles hold the points as they come.
extern "C" __global__ void bound(const T* x, const T* y, const i64* lengths, Space space, Box* boxes, const i64* order,
                                 int side, int level, i64 count) {
    int size = space.size(side), lane = threadIdx.x % WARP;
    i64 place = thread_index() / WARP, pair = place / box_count(size, level);
    if (place >= count) return;
    Cloud cloud(x, y, lengths, space, pair, side);
    int own = place % box_count(size, level), child = own * WARP + lane;
    Box box = {{infinity(), infinity(), infinity()}, {-infinity(), -infinity(), -infinity()}, NO_POINT};
    if (level > 0 && child < box_count(size, level - 1)) box = boxes[level_start(pair, size, level - 1) + child];
    if (level == 0 && child < cloud.length) {
        box.first = order ? order[cloud.first_row + child] : child;
        for (int axis = 0; axis < 3; ++axis) box.low[axis] = box.high[axis] = cloud.coordinates[3 * box.first + axis];
    }
    box = box.of_warp();
    if (lane == 0) boxes[level_start(pair, size, level) + own] = box;
}

// One thread for each row. `boxes` gives the cube that the curve fills. Padding goes last.
extern "C" __global__ void place_on_curve(const T* x, const T* y, const i64* lengths, Space space, i64* places,
                                          const Box* boxes, int side, i64 rows) {
    int size = space.size(side);
    i64 row = thread_index(), pair = row / size;
    if (row >= rows) return;
    Cloud cloud(x, y, lengths, space, pair, side);
    const Box* top = boxes + level_start(pair, size, LEVELS - 1);
    T low[3] = {infinity(), infinity(), infinity()}, width = 0;
    for (int axis = 0; axis < 3; ++axis) {
        for (int box = 0; box < box_count(size, LEVELS - 1); ++box) low[axis] = min(low[axis], top[box].low[axis]);
        for (int box = 0; box < box_count(size, LEVELS - 1); ++box) width = max(width, top[box].high[axis] - low[axis]);
    }
    u32 cell[3] = {};
    bool is_point = row % size < cloud.length;
    for (int axis = 0; is_point && axis < 3; ++axis) {
        T share = (cloud.coordinates[3 * (row % size) + axis] - low[axis]) / width;
        cell[axis] = u32(min(max(share, T(0)), T(1)) * ((1 << CURVE_BITS) - 1));
    }
    places[row] = is_point ? hilbert_place(cell) : 1LL << 3 * CURVE_BITS;
}

// One warp's way down the tree of the targets.
struct Descent {
    Space space;
    Cloud targets;
    const i64* order;
    const Box* boxes;
    i64 pair;
    int size;
    Point<T> own;
    Box queries;
    Ranked<T> best;
    Point<T>* tile;
    int* indices;

    // Visits the boxes of this level that lie in `parent`, unless no query could gain by one. Below them are the points.
    template <int level> __device__ void visit(int parent) {
        int lane = threadIdx.x % WARP, first = parent * WARP;
        if constexpr (level < 0) {
            int count = min(WARP, targets.length - first);
            __syncwarp();
            if (lane < count) tile[lane] = targets.point(indices[lane] = order[first + lane]);
            __syncwarp();
            for (int slot = 0; slot < count; ++slot) {
                Ranked<T> seen = {space.sum(own, tile[slot]), indices[slot]};
                if (seen < best) best = seen;
            }
        } else {
            const Box* children = boxes + level_start(pair, size, level) + first;
            bool is_left = first + lane < box_count(targets.length, level);
            T gap = is_left ? children[lane].least(space, queries.low, queries.high).key : 0;
            for (;;) {
                T worst = -warp_min(-best.key);
                is_left &= gap <= worst;
                T nearest = warp_min(is_left ? gap : infinity());
                int next = __ffs(__ballot_sync(ALL_LANES, is_left && gap == nearest)) - 1;
                if (next < 0) return;
                is_left &= lane != next;
                if (__any_sync(ALL_LANES, children[next].least(space, own.at, own.at) < best)) visit<level - 1>(first + next);
            }
        }
    }
};

// One warp for each tile of queries.
extern "C" __global__ void __launch_bounds__(SCAN_WARPS* WARP, 1)
    nearest_in_tree(const T* x, const T* y, const i64* lengths, Space space, T* distances, i64* indices, const i64* flaws,
                    const i64* query_order, const Box* query_boxes, const i64* order, const Box* boxes, int side, i64 tiles) {
    __shared__ Point<T> tile[SCAN_WARPS][WARP];
    __shared__ int tile_indices[SCAN_WARPS][WARP];
    int size = space.size(side), warp = threadIdx.x / WARP;
    i64 place = space.thread() / WARP, pair = place / box_count(size, 0);
    if (place >= tiles) return;
    Cloud queries(x, y, lengths, space, pair, side), targets(x, y, lengths, space, pair, 1 - side);
    int own_tile = place % box_count(size, 0), rank = own_tile * WARP + threadIdx.x % WARP;
    bool is_lost = is_spoiled(flaws, pair), is_point = rank < queries.length;
    query_order += queries.first_row;

    Ranked<T> found = {infinity(), NO_POINT};
    if (!is_lost && own_tile * WARP < queries.length && targets.length > 0) {
        Descent descent = {space, targets, order + targets.first_row, boxes, pair, space.size(1 - side),
                           queries.point(query_order[min(rank, queries.length - 1)]),
                           query_boxes[level_start(pair, size, 0) + own_tile], found, tile[warp], tile_indices[warp]};
        descent.visit<LEVELS - 1>(0);
        if (is_point) found = descent.best;
    }
    if (rank < size) fill_slot(distances, indices, queries.first_row + query_order[rank], space, found, is_lost && is_point);
}
