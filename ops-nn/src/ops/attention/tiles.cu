// Products of SIDE × SIDE tiles. A thread has a square of 4 × 4, and the 16 threads of a row of squares share half a
// warp.

constexpr int SIDE = 64, PACKS = SIDE / 4, THREADS = PACKS * PACKS, DEPTH = 64 / sizeof(T);

// The rows of one batch item, from some row on.
struct Rows {
    const T* data;
    i64 count, width;

    __device__ Rows from(i64 row) const { return {data + row * width, count - row, width}; }
    __device__ T at(i64 row, i64 column) const {
        return row < count && column < width ? data[row * width + column] : T(0);
    }
};

// The spare pack spreads a column over the banks.
using Line = Pack<T>[PACKS + 1];

struct Shared {
    Line left[DEPTH], right[DEPTH], weights[SIDE];
};

__device__ inline int own_row(int row) { return 4 * (threadIdx.x / PACKS) + row; }
__device__ inline int own_column(int column) { return 4 * (threadIdx.x % PACKS) + column; }

template <class Combine>
__device__ inline T across_row(T value, Combine combine) {
    for (int bit = PACKS / 2; bit > 0; bit /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, bit));
    return value;
}

struct Square {
    T at[4][4];

    template <class Work>
    __device__ void for_each(Work work) {
#pragma unroll
        for (int index = 0; index < 16; ++index) work(index / 4, index % 4, at[index / 4][index % 4]);
    }

    __device__ void add_product(const Line* left, const Line* right) {
#pragma unroll
        for (int term = 0; term < DEPTH; ++term) {
            Pack<T> down = left[term][threadIdx.x / PACKS], across = right[term][threadIdx.x % PACKS];
            for_each([&](int row, int column, T& sum) { sum = fma(down.at[row], across.at[column], sum); });
        }
    }

    // a·bᵀ, for the first SIDE rows of each.
    __device__ static Square of_rows(Shared& shared, Rows a, Rows b) {
        Square sums{};
#pragma unroll 1
        for (i64 first = 0; first < a.width; first += DEPTH) {
            __syncthreads();
#pragma unroll
            for (int k = 0; k < SIDE * DEPTH / THREADS; ++k) {
                int row = (threadIdx.x + k * THREADS) / DEPTH, term = threadIdx.x % DEPTH;
                shared.left[term][row / 4].at[row % 4] = a.at(row, first + term);
                shared.right[term][row / 4].at[row % 4] = b.at(row, first + term);
            }
            __syncthreads();
            sums.add_product(shared.left, shared.right);
        }
        return sums;
    }

    // Adds weights·b or weightsᵀ·b, for the first SIDE rows of b and SIDE of its columns. An element of b that is not finite
    // stays out of the product, and is added only to the rows for which `is_pair(row, term)` holds.
    template <bool transposes = false, class IsPair>
    __device__ void add_weighted(Shared& shared, const Square& weights, Rows b, i64 first_column, IsPair is_pair) {
        bool are_finite = true;
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            Pack<T> column{{weights.at[0][k], weights.at[1][k], weights.at[2][k], weights.at[3][k]}};
            Pack<T> row{{weights.at[k][0], weights.at[k][1], weights.at[k][2], weights.at[k][3]}};
            if (transposes) shared.weights[own_row(k)][threadIdx.x % PACKS] = row;
            else shared.weights[own_column(k)][threadIdx.x / PACKS] = column;
        }
#pragma unroll 1
        for (int first = 0; first < SIDE && first < b.count; first += DEPTH) {
            if (first > 0) __syncthreads();
#pragma unroll
            for (int k = 0; k < SIDE * DEPTH / THREADS; ++k) {
                int term = (threadIdx.x + k * THREADS) / SIDE, column = threadIdx.x % SIDE;
                T value = b.at(first + term, first_column + column);
                are_finite &= is_finite(value);
                shared.right[term][column / 4].at[column % 4] = is_finite(value) ? value : T(0);
            }
            __syncthreads();
            add_product(shared.weights + first, shared.right);
        }
        if (__syncthreads_and(are_finite)) return;
#pragma unroll 1
        for (int term = 0; term < SIDE; ++term) {
            for_each([&](int row, int column, T& sum) {
                T value = b.at(term, first_column + own_column(column));
                if (is_finite(value) || !is_pair(own_row(row), term)) return;
                sum += shared.weights[term][threadIdx.x / PACKS].at[row] * value;
            });
        }
    }
};
