// Convolution as an implicit matrix product. The result is patches × weight, and the weight's gradient is
// patchesᵀ × cotangent, so the two differ only in whether the pixels or the taps are the rows.
//
// A block computes ROWS × COLUMNS, where the variant gives COLUMNS. It takes DEPTH terms at a time through shared
// memory, and fetches the next into registers while it multiplies.

constexpr int THREADS = 128, ROWS = THREADS, DEPTH = 16;
// A thread's sums are this many squares of 4 × 4, down and across. The threads form a grid of DOWN × ACROSS.
constexpr int ROW_PACKS = COLUMNS > 16 ? 2 : 1, COLUMN_PACKS = COLUMNS > 32 ? 2 : 1;
constexpr int ACROSS = COLUMNS / 4 / COLUMN_PACKS, DOWN = THREADS / ACROSS;
// The packs of the right factor's tile, and those that one thread fetches for each factor.
constexpr int RIGHT_PACKS = DEPTH * COLUMNS / 4;
constexpr int LEFT_FETCHES = DEPTH * ROWS / 4 / THREADS, RIGHT_FETCHES = (RIGHT_PACKS + THREADS - 1) / THREADS;

struct Shared {
    // The spare pack spreads a column over the banks.
    Pack<T> left[DEPTH][ROWS / 4 + 1], right[DEPTH][COLUMNS / 4];
    // The block's rows, and the next THREADS terms.
    Line rows[ROWS], terms[THREADS];
    Course courses[3];
};

// Whether any four channels of a group, from a multiple of 4, are an aligned pack.
__device__ inline bool holds_packs(const T* data, const Strides& strides, i64 channels) {
    i64 offsets = channels | strides.sample | strides.along[0] | strides.along[1] | strides.along[2];
    return strides.channel == 1 && offsets % 4 == 0 && u64(data) % sizeof(Pack<T>) == 0;
}

// Reads the two factors, with zeros beyond their edges.
struct Factors {
    const T *source, *right;
    u32 sides[3];
    i64 right_step, columns;
    bool is_source_packed, is_right_packed;

    __device__ bool meet(const Line& a, const Line& b) const {
        return u32(a.at[0] + b.at[0]) < sides[0] && u32(a.at[1] + b.at[1]) < sides[1] &&
               u32(a.at[2] + b.at[2]) < sides[2];
    }

    // Four taps of a pixel.
    __device__ Pack<T> patch(const Line& pixel, const Line* taps) const {
        Pack<T> pack{};
        if (is_source_packed) {
            if (meet(pixel, *taps)) pack = *reinterpret_cast<const Pack<T>*>(source + pixel.source + taps->source);
            return pack;
        }
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) {
            if (meet(pixel, taps[lane])) pack.at[lane] = source[pixel.source + taps[lane].source];
        }
        return pack;
    }

    // Four columns of a term.
    __device__ Pack<T> of_right(const Line& term, i64 column) const {
        Pack<T> pack{};
        if (!term.exists() || column >= columns) return pack;
        if (is_right_packed) return *reinterpret_cast<const Pack<T>*>(right + term.other + column);
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) {
            if (column + lane < columns) pack.at[lane] = right[term.other + (column + lane) * right_step];
        }
        return pack;
    }
};

// One thread's share of the next two tiles. Neighbouring threads take neighbouring channels.
template <bool ROWS_ARE_TAPS>
struct Fetched {
    Pack<T> left[LEFT_FETCHES], right[RIGHT_FETCHES];

    static constexpr int TAP_PACKS = (ROWS_ARE_TAPS ? ROWS : DEPTH) / 4;

    __device__ void fetch(const Factors& factors, const Line* rows, const Line* terms, i64 first_column) {
#pragma unroll
        for (int k = 0; k < LEFT_FETCHES; ++k) {
            int index = threadIdx.x + k * THREADS, tap = 4 * (index % TAP_PACKS), pixel = index / TAP_PACKS;
            left[k] = ROWS_ARE_TAPS ? factors.patch(terms[pixel], rows + tap) : factors.patch(rows[pixel], terms + tap);
        }
#pragma unroll
        for (int k = 0; k < RIGHT_FETCHES; ++k) {
            int index = (threadIdx.x + k * THREADS) % RIGHT_PACKS;
            right[k] = factors.of_right(terms[index / (COLUMNS / 4)], first_column + 4 * (index % (COLUMNS / 4)));
        }
    }

    __device__ void store(Shared& shared) const {
#pragma unroll
        for (int k = 0; k < LEFT_FETCHES; ++k) {
            int index = threadIdx.x + k * THREADS, pack = index % TAP_PACKS, pixel = index / TAP_PACKS;
            if constexpr (ROWS_ARE_TAPS) {
                shared.left[pixel][pack] = left[k];
            } else {
#pragma unroll
                for (int lane = 0; lane < 4; ++lane)
                    shared.left[4 * pack + lane][pixel / 4].at[pixel % 4] = left[k].at[lane];
            }
        }
#pragma unroll
        for (int k = 0; k < RIGHT_FETCHES; ++k) {
            int index = threadIdx.x + k * THREADS;
            if (index < RIGHT_PACKS) shared.right[index / (COLUMNS / 4)][index % (COLUMNS / 4)] = right[k];
        }
    }
};

// One thread's share of the block's result.
struct Sums {
    Pack<T> at[4 * ROW_PACKS][COLUMN_PACKS];

    __device__ void add_product(const Shared& shared) {
#pragma unroll
        for (int term = 0; term < DEPTH; ++term) {
            Pack<T> left[ROW_PACKS], right[COLUMN_PACKS];
#pragma unroll
            for (int k = 0; k < ROW_PACKS; ++k) left[k] = shared.left[term][threadIdx.x / ACROSS + k * DOWN];
#pragma unroll
            for (int k = 0; k < COLUMN_PACKS; ++k) right[k] = shared.right[term][threadIdx.x % ACROSS + k * ACROSS];
#pragma unroll
            for (int row = 0; row < 4 * ROW_PACKS; ++row) {
#pragma unroll
                for (int column = 0; column < 4 * COLUMN_PACKS; ++column) {
                    at[row][column / 4].at[column % 4] += left[row / 4].at[row % 4] * right[column / 4].at[column % 4];
                }
            }
        }
    }

    __device__ void write(T* out, const T* bias, const Line* rows, i64 first_column, i64 columns) const {
#pragma unroll
        for (int k = 0; k < COLUMN_PACKS; ++k) {
            i64 column = first_column + 4 * (threadIdx.x % ACROSS + k * ACROSS);
            Pack<T> offsets{};
#pragma unroll
            for (int lane = 0; lane < 4; ++lane) {
                if (bias && column + lane < columns) offsets.at[lane] = bias[column + lane];
            }
#pragma unroll
            for (int row = 0; row < 4 * ROW_PACKS; ++row) {
                const Line& line = rows[4 * (threadIdx.x / ACROSS + row / 4 * DOWN) + row % 4];
                if (!line.exists() || column >= columns) continue;
                Pack<T> pack = at[row][k];
#pragma unroll
                for (int lane = 0; lane < 4; ++lane) {
                    pack.at[lane] += offsets.at[lane];
                    if (columns % 4 != 0 && column + lane < columns) out[line.other + column + lane] = pack.at[lane];
                }
                if (columns % 4 == 0) *reinterpret_cast<Pack<T>*>(out + line.other + column) = pack;
            }
        }
    }
};

// The blocks are slices × groups × tiles down × tiles across. A slice is a phase, or for the weight's gradient one of
// `parts` shares of the pixels, which has its own copy of the weight in `out`.
template <bool ROWS_ARE_TAPS>
__device__ inline void multiply(T* out, const T* source, const T* right, const T* bias, const Plan& plan,
                                const Windows& windows, u32 tiles_down, u32 parts) {
    __shared__ Shared shared;
    u32 tiles_across = u32((plan.others + COLUMNS - 1) / COLUMNS), tile = blockIdx.x / tiles_across;
    i64 first_column = i64(blockIdx.x % tiles_across) * COLUMNS, row = i64(tile % tiles_down) * ROWS + threadIdx.x;
    u32 group = tile / tiles_down % u32(plan.groups), slice = tile / tiles_down / u32(plan.groups);
    Factors factors{source,
                    right,
                    {},
                    ROWS_ARE_TAPS ? plan.other.channel : 1,
                    plan.others,
                    holds_packs(source, plan.source, plan.sources),
                    ROWS_ARE_TAPS ? holds_packs(right, plan.other, plan.others) : plan.others % 4 == 0};
    u32 phase = slice;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const Window& window = windows.along[axis];
        u32 phases = phases_of(window, plan.is_transposed);
        if (threadIdx.x == axis * WARP) shared.courses[axis] = course_of(window, plan.is_transposed, phase % phases);
        phase /= phases;
        factors.sides[axis] = plan.is_transposed ? window.output : window.input;
    }
    __syncthreads();

    Patches patches{plan, shared.courses, group};
    shared.rows[threadIdx.x] = ROWS_ARE_TAPS ? patches.tap(row) : patches.pixel(row);
    i64 terms = ROWS_ARE_TAPS ? patches.pixel_count() : patches.tap_count();
    Sums sums{};
    for (i64 first = ROWS_ARE_TAPS ? i64(slice) * THREADS : 0; first < terms; first += i64(parts) * THREADS) {
        shared.terms[threadIdx.x] =
            ROWS_ARE_TAPS ? patches.pixel(first + threadIdx.x) : patches.tap(first + threadIdx.x);
        __syncthreads();
        // Each turn multiplies what the one before it fetched.
        i32 count = i32(smaller<i64>(terms - first, THREADS));
#pragma unroll 1
        for (i32 term = 0;; term += DEPTH) {
            Fetched<ROWS_ARE_TAPS> next;
            if (term < count) next.fetch(factors, shared.rows, shared.terms + term, first_column);
            if (term > 0) sums.add_product(shared);
            if (term >= count) break;
            __syncthreads();
            next.store(shared);
            __syncthreads();
        }
    }
    __syncthreads();
    if (ROWS_ARE_TAPS) out += slice * plan.groups * windows.taps() * plan.sources * plan.others;
    sums.write(out, bias ? bias + group * plan.others : nullptr, shared.rows, first_column, plan.others);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    convolve(T* result, const T* source, const T* weight, const T* bias, const Plan plan, const Windows windows,
             u32 tiles_down) {
    multiply<false>(result, source, weight, bias, plan, windows, tiles_down, 1);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    weight_gradient(T* partials, const T* source, const T* cotangent, const Plan plan, const Windows windows,
                    u32 tiles_down, u32 parts) {
    multiply<true>(partials, source, cotangent, nullptr, plan, windows, tiles_down, parts);
}
