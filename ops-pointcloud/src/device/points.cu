// What every kernel of this crate shares. `IN_SPACE` is 1 for three dimensions and any distance but Manhattan's. Points
// are then copied to registers, and otherwise they are read where they lie.

enum { SQUARED, EUCLIDEAN, MANHATTAN };

constexpr int NO_POINT = 0x7fffffff;

// A point in the precision E, with room for one more number that makes it a single wide load.
template <class E> struct alignas(16) Point {
#if IN_SPACE
    E at[3];
#else
    const T* at;
#endif
    E extra;
};

// The two padded batches and the distance between their points.
struct Space {
    int x_size, y_size, any_dimension, distance;
    // Long work is cut into several launches, each of which goes on from some block along x.
    u32 first_block;

    __device__ u32 block() const { return first_block + blockIdx.x; }
    __device__ i64 thread() const { return i64(block()) * blockDim.x + threadIdx.x; }

    __device__ int size(int side) const { return side ? y_size : x_size; }
    __device__ int largest_size() const { return max(x_size, y_size); }
    __device__ int dimension() const { return IN_SPACE ? 3 : any_dimension; }
    __device__ bool is_manhattan() const { return !IN_SPACE && distance == MANHATTAN; }

    // A distance is the `finish` of a `sum`. It is fused by hand, so that equal points give equal sums wherever the
    // compiler has copied the loop to.
    template <class E> __device__ E add_term(E sum, E difference) const {
        return is_manhattan() ? sum + fabs(difference) : fma(difference, difference, sum);
    }

    template <class E> __device__ E sum(const Point<E>& a, const Point<E>& b) const {
        E sum = 0;
        for (int axis = 0; axis < dimension(); ++axis) sum = add_term(sum, E(a.at[axis]) - E(b.at[axis]));
        return sum;
    }

    template <class E> __device__ E finish(E sum) const { return distance == EUCLIDEAN ? sqrt(sum) : sum; }
};

// One cloud. `first_row` counts from the start of its batch.
struct Cloud {
    const T* coordinates;
    i64 first_row;
    int length, dimension;

    // `lengths` has a row of two for each pair, or is null if there is no padding.
    __device__ Cloud(const T* x, const T* y, const i64* lengths, Space space, i64 pair, int side)
        : first_row(pair * space.size(side)),
          length(lengths ? int(lengths[2 * pair + side]) : space.size(side)),
          dimension(space.dimension()) {
        coordinates = (side ? y : x) + first_row * dimension;
    }

    template <class E = T> __device__ Point<E> point(int index) const {
        const T* row = coordinates + i64(index) * dimension;
#if IN_SPACE
        return {{row[0], row[1], row[2]}, 0};
#else
        return {row, 0};
#endif
    }
};

// `flaws` has each cloud's first point that is not finite.
__device__ inline bool is_spoiled(const i64* flaws, i64 pair) {
    return flaws[2 * pair] != NO_POINT || flaws[2 * pair + 1] != NO_POINT;
}

// A point's key and index, which order by the key and then by the index.
template <class E> struct Ranked {
    E key;
    int index;

    __device__ bool operator<(Ranked other) const {
        return key < other.key || (key == other.key && index < other.index);
    }
    __device__ Ranked of_lane(int lane) const {
        return {__shfl_sync(ALL_LANES, key, lane), __shfl_sync(ALL_LANES, index, lane)};
    }
};

template <class E> __device__ inline E warp_min(E x) {
    return warp_reduce(x, [](E a, E b) { return min(a, b); });
}
template <class E> __device__ inline E block_min(E x) {
    return block_reduce(x, [](E a, E b) { return min(a, b); });
}

// Adds `weight` times the gradients of the distance from point i of a to point j of b. Either total may be null.
__device__ inline void add_slopes(Space space, Cloud a, int i, f64* a_totals, Cloud b, int j, f64* b_totals,
                                  f64 weight) {
    Point<f64> from = a.point<f64>(i), to = b.point<f64>(j);
    if (space.distance == SQUARED) weight *= 2;
    if (space.distance == EUCLIDEAN) {
        f64 square = space.sum(from, to);
        weight = square > 0 ? weight / sqrt(square) : 0;
    }
    for (int axis = 0; axis < space.dimension(); ++axis) {
        f64 difference = f64(from.at[axis]) - f64(to.at[axis]);
        f64 slope = weight * (space.is_manhattan() ? (difference > 0) - (difference < 0) : difference);
        if (a_totals) atomicAdd(a_totals + (a.first_row + i) * space.dimension() + axis, slope);
        if (b_totals) atomicAdd(b_totals + (b.first_row + j) * space.dimension() + axis, -slope);
    }
}

// A block that compares its queries with all targets has this many warps. Each warp holds all the block's queries and
// takes a share of the targets, so that small clouds still fill the device.
constexpr int SCAN_WARPS = 8;

// Streams the targets through shared memory. Every lane of one warp is shown each of them, in the order of their
// indices.
template <class Extra, class Visit> __device__ inline void scan_targets(Cloud targets, Extra extra, Visit visit) {
    constexpr int TILE = 16384 / sizeof(Point<T>);
    __shared__ Point<T> tile[TILE];
    for (int first = 0; first < targets.length; first += TILE) {
        int count = min(TILE, targets.length - first);
        for (int slot = threadIdx.x; slot < count; slot += SCAN_WARPS * WARP) {
            Point<T> target = targets.point(first + slot);
            target.extra = extra(first + slot);
            tile[slot] = target;
        }
        __syncthreads();
#pragma unroll 4
        for (int slot = threadIdx.x / WARP; slot < count; slot += SCAN_WARPS) visit(Point<T>(tile[slot]), first + slot);
        __syncthreads();
    }
}
