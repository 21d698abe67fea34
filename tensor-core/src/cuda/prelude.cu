// Before this text stand the types f32, f64, i32, u32, i64, u64 and u8, and
//   Stored    the dtype that the program is compiled for,
//   T         the dtype that it computes in: f32 for bf16 and f16, and otherwise the same,
//   Wide      what long sums of T are added in: f64 for floats and otherwise i64, and
//   IS_FLOAT  whether T is f32 or f64.

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// This thread's place along x in the whole grid, and the number of such places.
__device__ inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

// Numbers

// The halves only store. Each reads as an f32, and rounds the f32 that is assigned to it, to even on a tie.
struct bf16 {
    unsigned short bits;

    __device__ operator f32() const { return __uint_as_float(u32(bits) << 16); }
    __device__ void operator=(f32 value) {
        u32 wide = __float_as_uint(value);
        bits = (unsigned short)(value != value ? 0x7fc0u : (wide + 0x7fffu + (wide >> 16 & 1)) >> 16);
    }
};

// Its exponent has a bias that is 112 less than that of f32. Below 2^-14, adding 1/2 rounds to its last place.
struct f16 {
    unsigned short bits;

    __device__ operator f32() const {
        u32 size = u32(bits & 0x7fff) << 13;
        size = size >= 0x0f800000u ? size | 0x7f800000u : __float_as_uint(__uint_as_float(size) * 0x1p112f);
        return __uint_as_float(u32(bits & 0x8000) << 16 | size);
    }
    __device__ void operator=(f32 value) {
        u32 wide = __float_as_uint(value), size = wide & 0x7fffffffu;
        if (size >= 0x47800000u) size = size > 0x7f800000u ? 0x7e00u : 0x7c00u;
        else if (size < 0x38800000u) size = __float_as_uint(__uint_as_float(size) + 0.5f) - 0x3f000000u;
        else size = (size - 0x38000000u + 0xfffu + (size >> 13 & 1)) >> 13;
        bits = (unsigned short)((wide >> 16 & 0x8000u) | size);
    }
};

template <class E = T> __device__ inline E infinity() { return E(__int_as_float(0x7f800000)); }
template <class E = T> __device__ inline E not_a_number() { return E(__int_as_float(0x7fc00000)); }
template <class E> __device__ inline bool is_nan(E x) { return x != x; }
template <class E> __device__ inline bool is_finite(E) { return true; }
__device__ inline bool is_finite(f32 x) { return fabs(x) < infinity<f32>(); }
__device__ inline bool is_finite(f64 x) { return fabs(x) < infinity<f64>(); }

// NaN wins.
template <class E> __device__ inline E larger(E a, E b) { return a > b || is_nan(a) ? a : b; }
template <class E> __device__ inline E smaller(E a, E b) { return a < b || is_nan(a) ? a : b; }

// Integers wrap on overflow.
template <class E> __device__ inline E plus(E a, E b) { return E(a + b); }
template <class E> __device__ inline E minus(E a, E b) { return E(a - b); }
template <class E> __device__ inline E times(E a, E b) { return E(a * b); }
__device__ inline i64 plus(i64 a, i64 b) { return i64(u64(a) + u64(b)); }
__device__ inline i64 minus(i64 a, i64 b) { return i64(u64(a) - u64(b)); }
__device__ inline i64 times(i64 a, i64 b) { return i64(u64(a) * u64(b)); }
template <class E> __device__ inline E square(E x) { return times(x, x); }

template <class E> __device__ inline E sigmoid(E x) {
    E decay = exp(-fabs(x));
    return (x >= 0 ? E(1) : decay) / (1 + decay);
}

// ln(e^a + e^b). Equal infinities have no gap, though their difference is NaN.
template <class E> __device__ inline E log_add_exp(E a, E b) {
    return (a > b ? a : b) + log1p(exp(a == b ? E(0) : -fabs(a - b)));
}

// Reductions. Every thread of the warp or block must call them, and every one gets the total. The block must be
// whole warps along x alone. `combine` must be associative and commutative.

template <class E, class Combine> __device__ inline E warp_reduce(E value, Combine combine) {
    for (int bit = WARP / 2; bit > 0; bit /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, bit));
    return value;
}

template <class E, class Combine> __device__ inline E block_reduce(E value, Combine combine) {
    __shared__ E totals[WARP];
    value = warp_reduce(value, combine);
    if (blockDim.x == WARP) return value;
    if (threadIdx.x % WARP == 0) totals[threadIdx.x / WARP] = value;
    __syncthreads();
    value = totals[0];
    for (u32 warp = 1; warp < blockDim.x / WARP; ++warp) value = combine(value, totals[warp]);
    __syncthreads();
    return value;
}

template <class E> __device__ inline E warp_sum(E x) { return warp_reduce(x, [](E a, E b) { return a + b; }); }
template <class E> __device__ inline E warp_max(E x) { return warp_reduce(x, [](E a, E b) { return larger(a, b); }); }
template <class E> __device__ inline E block_sum(E x) { return block_reduce(x, [](E a, E b) { return a + b; }); }
template <class E> __device__ inline E block_max(E x) { return block_reduce(x, [](E a, E b) { return larger(a, b); }); }

// Indexing

// Four neighbours that move in wide loads and stores. Their address must be a multiple of their size.
template <class E> struct alignas(sizeof(E) < 4 ? 4 * sizeof(E) : 16) Pack {
    E at[4];
};

// A length to divide by, at the cost of a multiplication.
struct Divisor {
    i64 value;
    u64 inverse;

    // Replaces `index`, which is not negative, by the quotient, and gives the remainder.
    __device__ i64 split(i64& index) const {
        i64 quotient = i64(__umul64hi(u64(index), inverse)), remainder = index - quotient * value;
        bool is_short = remainder >= value;
        index = quotient + is_short;
        return is_short ? remainder - value : remainder;
    }
};

// The positions of strided elements, by their row-major index. The fastest axis comes first, and the rank is not 0.
struct Walk {
    i64 offset, rank;
    struct {
        Divisor length;
        i64 stride;
    } axes[8];

    __device__ i64 operator()(i64 index) const {
        i64 position = offset;
        int axis = 0;
#pragma unroll 1
        for (; axis + 1 < rank; ++axis) position += axes[axis].length.split(index) * axes[axis].stride;
        return position + index * axes[axis].stride;
    }
};

// A tensor with any strides, whose elements are reached by their row-major index.
template <class E> struct View {
    E* data;
    Walk walk;

    __device__ E& operator[](i64 index) const { return data[walk(index)]; }
};

// Random numbers

// Philox4x32-10, with the same words as `RandomStream` on the host.
struct RandomStream {
    u64 key, draws;

    __device__ Pack<u32> block(u64 index) const {
        u32 a = u32(index), b = u32(index >> 32), c = u32(draws), d = u32(draws >> 32);
        u32 low = u32(key), high = u32(key >> 32);
        for (int round = 0; round < 10; ++round, low += 0x9E3779B9u, high += 0xBB67AE85u) {
            u64 first = u64(a) * 0xD2511F53u, second = u64(c) * 0xCD9E8D57u;
            a = u32(second >> 32) ^ b ^ low;
            b = u32(second);
            c = u32(first >> 32) ^ d ^ high;
            d = u32(first);
        }
        return {{a, b, c, d}};
    }

    __device__ RandomStream derive(u64 label) const {
        Pack<u32> words = RandomStream{key, ~draws}.block(label);
        return {u64(words.at[1]) << 32 | words.at[0], 0};
    }
};
