// What a solver must know of a pair before it starts.

struct Survey {
    // The distances across the boxes around both clouds, and around the points with mass of x and of y.
    f64 diameter, x_diameter, y_diameter;
    // For each cloud, the largest share that a point has of its mass, or 0 if it has none.
    f64 heaviest[2];
    // For each cloud, its first weight that is negative or not finite, or else 0.
    f64 bad_weight[2];
    // Whether the pair has a coordinate that is not finite, and whether its clouds are equal. Each is 0 or 1.
    f64 is_spoiled, is_symmetric;
};

// Scales a cloud's weights to sum to 1, and gives padding the weight 0.
__device__ inline void weigh(f64* weights, const f64* given, Cloud cloud, int padded, f64& heaviest, f64& bad_weight) {
    auto weight = [&](int index) { return given ? given[cloud.first_row + index] : 1.0; };
    f64 largest = 0, total = 0;
    int first_bad = NO_POINT;
    for (int index = threadIdx.x; index < cloud.length; index += blockDim.x) {
        largest = max(largest, weight(index));
        if (!(weight(index) >= 0 && is_finite(weight(index)))) first_bad = min(first_bad, index);
    }
    largest = block_max(largest);
    first_bad = block_min(first_bad);
    for (int index = threadIdx.x; index < cloud.length; index += blockDim.x) total += weight(index) / largest;
    total = block_sum(total);
    for (int index = threadIdx.x; index < padded; index += blockDim.x) {
        weights[index] = index < cloud.length ? weight(index) / largest / total : 0;
    }
    heaviest = largest > 0 ? 1 / total : 0;
    bad_weight = first_bad == NO_POINT ? 0 : weight(first_bad);
}

struct Extent {
    f64 low, high;
};

// With `weights`, only the points that have mass count.
__device__ inline Extent extent(Cloud cloud, int axis, const f64* weights = nullptr) {
    f64 low = infinity<f64>(), high = -low;
    for (int index = threadIdx.x; index < cloud.length; index += blockDim.x) {
        if (weights && weights[index] == 0) continue;
        f64 value = cloud.coordinates[i64(index) * cloud.dimension + axis];
        low = min(low, value);
        high = max(high, value);
    }
    return {block_min(low), block_max(high)};
}

// One block for each pair. `weights` has the shape [B, 2, the larger size].
extern "C" __global__ void __launch_bounds__(512, 1)
    survey(const T* x, const T* y, const i64* lengths, Space space, Survey* surveys, f64* weights, const f64* x_given,
           const f64* y_given, const i64* flaws) {
    i64 pair = blockIdx.x;
    int padded = space.largest_size();
    Cloud a(x, y, lengths, space, pair, 0), b(x, y, lengths, space, pair, 1);
    f64 *a_weights = weights + 2 * pair * padded, *b_weights = a_weights + padded;
    Survey found = {};
    weigh(a_weights, x_given, a, padded, found.heaviest[0], found.bad_weight[0]);
    weigh(b_weights, y_given, b, padded, found.heaviest[1], found.bad_weight[1]);

    bool is_equal = a.length == b.length;
    for (int index = threadIdx.x; is_equal && index < a.length; index += blockDim.x) {
        is_equal = a_weights[index] == b_weights[index];
        for (i64 place = i64(index) * a.dimension; is_equal && place < (index + 1LL) * a.dimension; ++place) {
            is_equal = a.coordinates[place] == b.coordinates[place];
        }
    }
    found.is_symmetric = __syncthreads_and(is_equal) != 0;
    found.is_spoiled = is_spoiled(flaws, pair);

    f64 both = 0, of_a = 0, of_b = 0, widest = 0;
    for (int axis = 0; axis < space.dimension(); ++axis) {
        Extent first = extent(a, axis), second = extent(b, axis);
        f64 width = max(first.high, second.high) - min(first.low, second.low);
        both = space.add_term(both, width);
        widest = max(widest, width);
        first = extent(a, axis, a_weights), second = extent(b, axis, b_weights);
        of_a = space.add_term(of_a, first.high - first.low);
        of_b = space.add_term(of_b, second.high - second.low);
    }
    // Where the squares underflow, the widest side still shows that the points differ.
    found.diameter = space.distance == EUCLIDEAN ? max(sqrt(both), widest) : both;
    found.x_diameter = space.finish(of_a);
    found.y_diameter = space.finish(of_b);
    if (threadIdx.x == 0) surveys[pair] = found;
}
