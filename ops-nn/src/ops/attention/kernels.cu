// Attention, one tile of scores at a time. A block owns SIDE rows and SIDE columns of one batch item of its result, and
// walks over all the rows that they meet. So every sum has one order, and there are no atomics.

struct Sizes {
    i64 queries, keys, key_width, value_width, is_causal;
    // The mask's strides.
    i64 query_step, key_step;
};

// The part of the result that this block owns.
struct Tile {
    i64 item, first_row, first_column, rows, width;

    __device__ Tile(i64 rows, i64 width) : rows(rows), width(width) {
        u32 across = u32((width + SIDE - 1) / SIDE), down = u32((rows + SIDE - 1) / SIDE);
        first_column = i64(blockIdx.x % across) * SIDE;
        first_row = i64(blockIdx.x / across % down) * SIDE;
        item = blockIdx.x / across / down;
    }

    __device__ Rows of(const T* data, i64 count, i64 own_width) const {
        return {data + item * count * own_width, count, own_width};
    }

    __device__ void write(T* out, Square& values) const {
        values.for_each([&](int k, int l, T value) {
            i64 row = first_row + own_row(k), column = first_column + own_column(l);
            if (row < rows && column < width) out[(item * rows + row) * width + column] = value;
        });
    }
};

struct Visibility {
    const Sizes& sizes;
    const bool* mask;

    __device__ Visibility(const Sizes& sizes, const View<const bool>& all, i64 item)
        : sizes(sizes), mask(all.data ? &all[item * sizes.queries * sizes.keys] : nullptr) {}

    __device__ bool operator()(i64 query, i64 key) const {
        if (query >= sizes.queries || key >= sizes.keys || (sizes.is_causal && key > query)) return false;
        return !mask || mask[query * sizes.query_step + key * sizes.key_step];
    }

    // How many keys, from the first, hold all that a tile of queries sees.
    __device__ i64 reach(i64 first_query) const {
        return sizes.is_causal ? smaller(first_query + SIDE, sizes.keys) : sizes.keys;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    forward(T* output, T* log_sums, const T* queries, const T* keys, const T* values, View<const bool> mask,
            const Sizes sizes, T scale) {
    __shared__ Shared shared;
    Tile tile(sizes.queries, sizes.value_width);
    Visibility sees(sizes, mask, tile.item);
    Rows q = tile.of(queries, sizes.queries, sizes.key_width).from(tile.first_row);
    Rows k = tile.of(keys, sizes.keys, sizes.key_width), v = tile.of(values, sizes.keys, sizes.value_width);

    // For each query, the largest score so far, and this thread's share of Σ exp(score − largest).
    T largest[4] = {-infinity(), -infinity(), -infinity(), -infinity()}, totals[4] = {};
    Square sums{};
    for (i64 key = 0; key < sees.reach(tile.first_row); key += SIDE) {
        Square weights = Square::of_rows(shared, q, k.from(key));
        weights.for_each([&](int row, int column, T& score) {
            score = sees(tile.first_row + own_row(row), key + own_column(column)) ? score * scale : -infinity();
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
                sums.at[row][column] *= rescale;
            }
        }
        sums.add_weighted(shared, weights, v.from(key), tile.first_column,
                          [&](int row, int term) { return sees(tile.first_row + row, key + term); });
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
        T total = totals[row] = across_row(totals[row], [](T a, T b) { return a + b; });
        i64 query = tile.first_row + own_row(row);
        if (tile.first_column + own_column(0) == 0 && query < sizes.queries) {
            log_sums[tile.item * sizes.queries + query] = total == 0 ? infinity() : largest[row] + log(total);
        }
    }
    sums.for_each([&](int row, int, T& sum) { sum = totals[row] == 0 ? T(0) : sum / totals[row]; });
    tile.write(output, sums);
}

// In the order of the op's inputs.
enum { QUERIES, KEYS, VALUES };

// With the weights P and the offsets Σ dy∘y: dv = Pᵀ·dy, dS = scale·P∘(dy·vᵀ − offset), dq = dS·k and dk = dSᵀ·q.
// For the keys and the values, all tiles are transposed. A query is used unless its cotangent is all zero.
extern "C" __global__ void __launch_bounds__(THREADS)
    backward(T* gradient, i32 input, const T* queries, const T* keys, const T* values, const T* cotangent,
             const T* log_sums, const T* offsets, const bool* is_used, View<const bool> mask, const Sizes sizes,
             T scale) {
    __shared__ Shared shared;
    bool owns_queries = input == QUERIES;
    Tile tile(owns_queries ? sizes.queries : sizes.keys, input == VALUES ? sizes.value_width : sizes.key_width);
    Visibility sees(sizes, mask, tile.item);
    i64 others = owns_queries ? sizes.keys : sizes.queries;
    auto own = [&](const T* of_queries, const T* of_keys, i64 width) {
        return tile.of(owns_queries ? of_queries : of_keys, tile.rows, width).from(tile.first_row);
    };

    Square sums{};
    i64 end = owns_queries ? sees.reach(tile.first_row) : others;
    for (i64 first = !owns_queries && sizes.is_causal ? tile.first_row : 0; first < end; first += SIDE) {
        auto other = [&](const T* of_queries, const T* of_keys, i64 width) {
            return tile.of(owns_queries ? of_keys : of_queries, others, width).from(first);
        };
        Square weights =
            Square::of_rows(shared, own(queries, keys, sizes.key_width), other(queries, keys, sizes.key_width));
        Square slopes{};
        if (input != VALUES) {
            slopes = Square::of_rows(shared, own(cotangent, values, sizes.value_width),
                                     other(cotangent, values, sizes.value_width));
        }
        auto query_of = [&](int row, int column) { return owns_queries ? tile.first_row + row : first + column; };
        auto is_pair = [&](int row, int column) {
            i64 query = query_of(row, column), key = owns_queries ? first + column : tile.first_row + row;
            return sees(query, key) && is_used[tile.item * sizes.queries + query];
        };
        weights.for_each([&](int k, int l, T& weight) {
            i64 index = tile.item * sizes.queries + query_of(own_row(k), own_column(l));
            if (!is_pair(own_row(k), own_column(l))) {
                weight = 0;
                return;
            }
            weight = exp(weight * scale - log_sums[index]);
            if (input != VALUES) weight *= scale * (slopes.at[k][l] - offsets[index]);
        });
        Rows factor =
            input == VALUES ? other(cotangent, values, sizes.value_width) : other(queries, keys, sizes.key_width);
        sums.add_weighted(shared, weights, factor, tile.first_column, is_pair);
    }
    tile.write(gradient, sums);
}
