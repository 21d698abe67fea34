// Reductions. Some bits of a thread's number choose its output, and the others its share of that output's inputs.
// Where there are few outputs, blockIdx.y cuts the inputs into parts, whose totals a second launch combines. The order
// is fixed by the shape, so a result is the same in every run.

struct Plan {
    Walk kept, reduced;
    i64 outputs, count;
    // Threads for each output, and whether they are neighbours. Both that number and the block's are powers of two.
    i64 lanes, is_along;
};

// Gives the first thread of each output the total of its part, and tells whether this thread is that one.
template <class Total, class Read, class Combine, class Exchange>
__device__ bool reduce(const Plan& plan, i64& output, Total& total, Read read, Combine combine, Exchange exchange) {
    __shared__ Total totals[256];
    u32 thread = threadIdx.x, lanes = u32(plan.lanes), slots = blockDim.x / lanes;
    u32 lane = plan.is_along ? thread % lanes : thread / slots, lane_bits = (lanes - 1) * (plan.is_along ? 1 : slots);
    output = i64(blockIdx.x) * slots + (plan.is_along ? thread / lanes : thread % slots);
    if (output < plan.outputs) {
        i64 base = plan.kept(output), first = i64(blockIdx.y) * lanes + lane, step = i64(gridDim.y) * lanes;
        if (plan.reduced.rank == 1) {
            i64 stride = plan.reduced.axes[0].stride;
#pragma unroll 4
            for (i64 i = first; i < plan.count; i += step) total = combine(total, read(base + i * stride, i));
        } else {
            for (i64 i = first; i < plan.count; i += step) total = combine(total, read(base + plan.reduced(i), i));
        }
    }
    for (u32 bit = 1; bit < WARP; bit *= 2) {
        if (lane_bits & bit) total = combine(total, exchange(total, bit));
    }
    if (lane_bits >= WARP) {
        totals[thread] = total;
        __syncthreads();
        for (u32 other = WARP; lane == 0 && other < blockDim.x; other += WARP) {
            if ((other & ~lane_bits) == 0) total = combine(total, totals[thread | other]);
        }
    }
    return lane == 0 && output < plan.outputs;
}

// The orders are those of the host's `Fold` and `Finish`.
enum Fold { SUM, SQUARE_SUM, PRODUCT, MAX, MIN };
enum Finish { PLAIN, ROOT, LOGARITHM };

__device__ inline Wide identity(i32 fold) {
    if (fold != MAX && fold != MIN) return fold == PRODUCT;
    if constexpr (IS_FLOAT) return Wide(fold == MAX ? -infinity<f64>() : infinity<f64>());
    return Wide(fold == MAX ? -0x7fffffffffffffffLL - 1 : 0x7fffffffffffffffLL);
}

// One of `out` and `wide_out` is null.
template <class E>
__device__ void fold_any(T* out, Wide* wide_out, const E* x, const Plan& plan, i32 fold, f64 divisor, i32 finish) {
    auto read = [=](i64 position, i64) { return fold == SQUARE_SUM ? square(Wide(x[position])) : Wide(x[position]); };
    auto combine = [=](Wide a, Wide b) {
        if (fold <= SQUARE_SUM) return plus(a, b);
        return fold == PRODUCT ? times(a, b) : fold == MAX ? larger(a, b) : smaller(a, b);
    };
    auto exchange = [](Wide total, u32 bit) { return __shfl_xor_sync(ALL_LANES, total, bit); };
    i64 output;
    Wide total = identity(fold);
    if (!reduce(plan, output, total, read, combine, exchange)) return;
    if constexpr (IS_FLOAT) {
        f64 scaled = f64(total) / divisor;
        total = Wide(finish == ROOT ? sqrt(scaled) : finish == LOGARITHM ? log(scaled) : scaled);
    }
    if (out) out[output] = T(total);
    else wide_out[output * gridDim.y + blockIdx.y] = total;
}

extern "C" __global__ void fold_inputs(T* out, Wide* wide_out, const Stored* x, const Plan plan, i32 fold, f64 divisor,
                                       i32 finish) {
    fold_any(out, wide_out, x, plan, fold, divisor, finish);
}

extern "C" __global__ void fold_parts(T* out, Wide* wide_out, const Wide* x, const Plan plan, i32 fold, f64 divisor,
                                      i32 finish) {
    fold_any(out, wide_out, x, plan, fold, divisor, finish);
}

struct Candidate {
    Wide value;
    // It is negative if there is none yet.
    i64 index;
};

// The index of each output's largest or smallest input. The first NaN or the first of ties wins. In a second launch
// `indices` holds what the inputs' indices were in the first.
extern "C" __global__ void search(i64* out, Stored* values_out, const Stored* x, const i64* indices, const Plan plan,
                                  bool wants_largest) {
    auto read = [=](i64 position, i64 index) {
        return Candidate{Wide(x[position]), indices ? indices[position] : index};
    };
    auto combine = [=](Candidate a, Candidate b) {
        if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
        if (a.value == b.value || (is_nan(a.value) && is_nan(b.value))) return a.index < b.index ? a : b;
        return is_nan(a.value) || (wants_largest ? a.value > b.value : a.value < b.value) ? a : b;
    };
    auto exchange = [](Candidate own, u32 bit) {
        return Candidate{__shfl_xor_sync(ALL_LANES, own.value, bit), __shfl_xor_sync(ALL_LANES, own.index, bit)};
    };
    i64 output;
    Candidate best{0, -1};
    if (!reduce(plan, output, best, read, combine, exchange)) return;
    out[output * gridDim.y + blockIdx.y] = best.index;
    if (values_out) values_out[output * gridDim.y + blockIdx.y] = T(best.value);
}
