// Attention, one tile of scores at a time. A block owns SIDE rows and SIDE columns of one batch item of its result, and
// walks over all the rows that they meet. So every sum has one order, but for the gradients of the queries and the bias,
// which take atomics.

struct Sizes {
    i64 queries, keys, key_width, value_width, group, first_item, is_causal;
    // The strides along the queries and the keys.
    i64 mask_steps[2], bias_steps[2];
};

// The part of the result that this block owns.
struct Tile {
    i64 item, first_row, first_column, rows;

    __device__ Tile(i64 rows, i64 width) : rows(rows) {
        u32 across = u32((width + SIDE - 1) / SIDE), down = u32((rows + SIDE - 1) / SIDE);
        first_column = i64(blockIdx.x % across) * SIDE;
        first_row = i64(blockIdx.x / across % down) * SIDE;
        item = blockIdx.x / across / down;
    }

    // The result may be narrower than the tiles.
    __device__ void write(T* out, i64 columns, Square& values) const {
        values.for_each([&](int k, int l, T value) {
            i64 row = first_row + own_row(k), column = first_column + own_column(l);
            if (out && row < rows && column < columns) out[(item * rows + row) * columns + column] = value;
        });
    }
};

__device__ inline Rows rows_of(const T* data, i64 item, i64 count, i64 width) { return {data + item * count * width, count, width}; }

// The pairs of one batch item of the queries.
struct Pairs {
    const Sizes& sizes;
    i64 first_row;
    const bool* mask;
    const T* bias;

    __device__ Pairs(const Sizes& sizes, const View<const bool>& masks, const View<const T>& biases, i64 item)
        : sizes(sizes), first_row((sizes.first_item + item) * sizes.queries),
          mask(masks.data ? &masks[first_row * sizes.keys] : nullptr),
          bias(biases.data ? &biases[first_row * sizes.keys] : nullptr) {}

    __device__ const T* bias_of(i64 query, i64 key) const { return bias + query * sizes.bias_steps[0] + key * sizes.bias_steps[1]; }

    __device__ bool sees(i64 query, i64 key) const {
        if (query >= sizes.queries || key >= sizes.keys || (sizes.is_causal && key > query)) return false;
        if (mask && !mask[query * sizes.mask_steps[0] + key * sizes.mask_steps[1]]) return false;
        return !bias || *bias_of(query, key) != -infinity();
    }

    // Both passes must round a score alike, so the compiler gets no choice of what to fuse.
    __device__ T score(T product, T scale, i64 query, i64 key) const { return fma(product, scale, bias ? *bias_of(query, key) : T(0)); }

    __device__ T factor(const Drops& drops, i64 query, i64 key) const {
        return drops.threshold ? drops.factor_at((first_row + query) * ((sizes.keys + RUN - 1) / RUN * RUN) + key) : drops.scale;
    }

    // How many keys, from the first, hold all that a tile of queries sees.
    __device__ i64 reach(i64 first_query) const {
        return sizes.is_causal ? smaller(first_query + SIDE, sizes.keys) : sizes.keys;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    forward(const T* queries, const T* keys, const T* values, View<const bool> mask, View<const T> bias, const Sizes sizes,
        T scale, RandomStream random, u32 threshold, T gain, T* output, T* log_sums) {
    __shared__ Shared shared;
    Tile tile(sizes.queries, sizes.value_width);
    Pairs pairs(sizes, mask, bias, tile.item);
    Drops drops{random, threshold, gain};
    Rows q = rows_of(queries, tile.item, sizes.queries, sizes.key_width).from(tile.first_row);
    Rows k = rows_of(keys, tile.item / sizes.group, sizes.keys, sizes.key_width);
    Rows v = rows_of(values, tile.item / sizes.group, sizes.keys, sizes.value_width);
    // For each query, the largest score so far, and this thread's share of Σ exp(score − largest).
    T largest[4] = {-infinity(), -infinity(), -infinity(), -infinity()}, totals[4] = {};
    Square sums{};
    for (i64 key = 0; key < pairs.reach(tile.first_row); key += SIDE) {
        Square weights = Square::of_rows(shared, q, k.from(key));
        weights.for_each([&](int row, int column, T& score) {
            i64 i = tile.first_row + own_row(row), j = key + own_column(column);
            score = pairs.sees(i, j) ? pairs.score(score, scale, i, j) : -infinity();
        });
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            T* scores = weights.at[row];
            T top = larger(larger(scores[0], scores[1]), larger(scores[2], scores[3]));
            top = larger(largest[row], across_row(top, [](T a, T b) { return larger(a, b); }));
            T shift = top == -infinity() ? T(0) : top, rescale = exp(largest[row] - shift);
            largest[row] = top;
            totals[row] *= rescale;
#pragma unroll
            for (int column = 0; column < 4; ++column) {
                scores[column] = exp(scores[column] - shift);
                totals[row] += scores[column];
                scores[column] *= pairs.factor(drops, tile.first_row + own_row(row), key + own_column(column));
                sums.at[row][column] *= rescale;
            }
        }
        sums.add_weighted(shared, weights, v.from(key), tile.first_column,
                          [&](int row, int term) { return pairs.sees(tile.first_row + row, key + term); });
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
        T total = totals[row] = across_row(totals[row], [](T a, T b) { return a + b; });
        i64 query = tile.first_row + own_row(row);
        if (tile.first_column + own_column(0) == 0 && query < sizes.queries) {
            T* own = log_sums + 2 * (tile.item * sizes.queries + query);
            own[0] = total == 0 ? T(0) : largest[row], own[1] = total == 0 ? infinity() : log(total);
        }
    }
    sums.for_each([&](int row, int, T& sum) { sum = totals[row] == 0 ? T(0) : sum / totals[row]; });
    tile.write(output, sizes.value_width, sums);
}

// The formulas are those of the CPU, with the offsets Σ dy∘y. A block owns keys, so its tiles of scores are transposed. It goes
// through each item of the queries that shares those, in five products for each tile. A query is used unless its cotangent
// is all zero. A gradient that is not wanted is null, and those of the queries and the bias start at 0.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
backward(const T* queries, const T* keys, const T* values, View<const bool> mask, View<const T> bias, const Sizes sizes,
         T scale, RandomStream random, u32 threshold, T gain, T* by_queries, T* by_keys, T* by_values, T* by_bias,
         const T* cotangent, const T* log_sums, const T* offsets, const bool* is_used) {
    __shared__ Shared shared;
    Tile tile(sizes.keys, larger(sizes.key_width, sizes.value_width));
    Drops drops{random, threshold, gain};
    Rows k = rows_of(keys, tile.item, sizes.keys, sizes.key_width).from(tile.first_row);
    Rows v = rows_of(values, tile.item, sizes.keys, sizes.value_width).from(tile.first_row);
    bool has_keys = tile.first_column < sizes.key_width, has_values = tile.first_column < sizes.value_width;
    Square of_keys{}, of_values{};
    for (int member = 0; member < sizes.group; ++member) {
        i64 item = tile.item * sizes.group + member;
        Pairs pairs(sizes, mask, bias, item);
        for (i64 first = sizes.is_causal ? tile.first_row : 0; first < sizes.queries; first += SIDE) {
            Rows q = rows_of(queries, item, sizes.queries, sizes.key_width).from(first);
            Rows dy = rows_of(cotangent, item, sizes.queries, sizes.value_width).from(first);
            auto is_pair = [&](int key, int query) {
                return pairs.sees(first + query, tile.first_row + key) && is_used[item * sizes.queries + first + query];
            };
            Square weights = Square::of_rows(shared, k, q), slopes{};
            if (by_queries || by_keys || by_bias) slopes = Square::of_rows(shared, v, dy);
            weights.for_each([&](int row, int column, T& weight) {
                T& slope = slopes.at[row][column];
                if (!is_pair(own_row(row), own_column(column))) {
                    weight = slope = 0;
                    return;
                }
                i64 query = first + own_column(column), key = tile.first_row + own_row(row), index = item * sizes.queries + query;
                T factor = pairs.factor(drops, query, key);
                weight = exp(pairs.score(weight, scale, query, key) - log_sums[2 * index] - log_sums[2 * index + 1]);
                slope = weight * (factor * slope - offsets[index]);
                if (by_bias && tile.first_column == 0) atomicAdd(by_bias + (pairs.bias_of(query, key) - bias.data), slope);
                slope *= scale;
                weight *= factor;
            });
            if (by_values && has_values) of_values.add_weighted(shared, weights, dy, tile.first_column, is_pair);
            if (by_keys && has_keys) of_keys.add_weighted(shared, slopes, q, tile.first_column, is_pair);
            if (!by_queries || !has_keys) continue;
            Square of_queries{};
            of_queries.add_weighted<true>(shared, slopes, k, tile.first_column, [&](int query, int key) { return is_pair(key, query); });
            of_queries.for_each([&](int row, int column, T term) {
                i64 query = first + own_row(row), axis = tile.first_column + own_column(column);
                if (query < sizes.queries && axis < sizes.key_width)
                    atomicAdd(by_queries + (item * sizes.queries + query) * sizes.key_width + axis, term);
            });
        }
    }
    tile.write(by_keys, sizes.key_width, of_keys);
    tile.write(by_values, sizes.value_width, of_values);
}
