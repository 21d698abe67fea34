// Sinkhorn's update, fᵢ = −ε·ln Σⱼ bⱼ·exp((gⱼ − Cᵢⱼ)/ε), without the matrix C. Exponents are to the base 2.
//
// A pair has four potentials, in the roles f, g, f_xx and g_yy. They lie in a tensor [B, 4, the larger size], beside
// which `epsilons` has the shape [B, 4]. A role whose ε is 0 is at rest.

constexpr f64 LOG2_E = 1.4426950408889634, LN_2 = 0.6931471805599453;
constexpr int ROLES = 4;

__device__ inline int side_of(int role) { return role % 2; }
__device__ inline int partner_of(int role) { return role < 2 ? 1 - role : role; }
__device__ inline i64 potential_at(Space space, i64 pair, int role) {
    return (ROLES * pair + role) * space.largest_size();
}
__device__ inline i64 weights_at(Space space, i64 pair, int role) {
    return (2 * pair + side_of(role)) * space.largest_size();
}

// Shows each target with the exponent of its term, and its squared distance from `own`.
template <class Visit> __device__ inline void scan_terms(Space space, Point<T> own, Cloud targets,
                                                         const f64* log_weights, const f64* potential, f64 epsilon,
                                                         Visit visit) {
    f64 inverse = 1 / epsilon;
    T rate = (space.distance == SQUARED ? 0.5 : 1.0) * LOG2_E * inverse;
    auto offset = [&](int index) { return T((log_weights[index] + potential[index] * inverse) * LOG2_E); };
    scan_targets(targets, offset, [&](Point<T> target, int) {
        T square = space.sum(own, target);
        visit(target, fma(-rate, space.finish(square), target.extra), square);
    });
}

// Σ 2^exponent, as `sum` in units of 2^peak.
struct Total {
    T peak = T(sizeof(T) == 4 ? -3e38 : -1e308), sum = 0;

    // Gives the term in the new units.
    __device__ T add(T exponent, T factor) {
        if (exponent > peak) {
            sum *= exp2(peak - exponent);
            peak = exponent;
        }
        T term = factor * exp2(exponent - peak);
        sum += term;
        return term;
    }
};

// `blocks` blocks along x for each pair, of which each takes WARP queries, and one along y for each role. Those among
// the bits of `roles` get their update and `kept` of the difference, as in `blend`. The others are copied.
extern "C" __global__ void __launch_bounds__(SCAN_WARPS* WARP)
    softmin(const T* x, const T* y, const i64* lengths, Space space, f64* answers, const f64* potentials,
            const f64* log_weights, const f64* epsilons, u32 roles, f64 kept, u32 blocks) {
    __shared__ T peaks[SCAN_WARPS][WARP], sums[SCAN_WARPS][WARP];
    i64 pair = space.block() / blocks;
    int role = blockIdx.y, partner = partner_of(role), first = space.block() % blocks * WARP;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    Cloud queries(x, y, lengths, space, pair, side_of(role)), targets(x, y, lengths, space, pair, side_of(partner));
    if (first >= queries.length) return;
    bool is_writer = warp == 0 && first + lane < queries.length;
    i64 place = potential_at(space, pair, role) + first + lane;
    f64 epsilon = epsilons[ROLES * pair + role];
    if (epsilon == 0 || !(roles >> role & 1)) {
        if (is_writer) answers[place] = potentials[place];
        return;
    }

    Total total;
    scan_terms(space, queries.point(min(first + lane, queries.length - 1)), targets,
               log_weights + weights_at(space, pair, partner), potentials + potential_at(space, pair, partner), epsilon,
               [&](Point<T>, T exponent, T) { total.add(exponent, 1); });
    peaks[warp][lane] = total.peak;
    sums[warp][lane] = total.sum;
    __syncthreads();
    if (!is_writer) return;
    for (int other = 1; other < SCAN_WARPS; ++other) total.add(peaks[other][lane], sums[other][lane]);
    f64 update = -epsilon * (LN_2 * total.peak + log(f64(total.sum)));
    f64 difference = potentials[place] - update;
    if (kept < 0 && difference < 0) difference = -epsilon * log1p(-difference / epsilon);
    answers[place] = update + kept * difference;
}

// Adds the gradient of Σ aᵢ·fᵢ for the queries, with the sign that the role has in the divergence. The grid is that of
// `softmin`. One pass over the targets serves three axes. It finds the peak anew, since that of a potential is off by its
// rounding, which may be thousands.
extern "C" __global__ void __launch_bounds__(SCAN_WARPS* WARP, 2)
    add_gradients(const T* x, const T* y, const i64* lengths, Space space, f64* x_totals, f64* y_totals,
                  const f64* potentials, const f64* weights, const f64* log_weights,
                  const f64* epsilons, u32 blocks) {
    constexpr int AXES = 3;
    __shared__ T shares[SCAN_WARPS][AXES + 2][WARP];
    i64 pair = space.block() / blocks;
    int role = blockIdx.y, partner = partner_of(role), first = space.block() % blocks * WARP;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    Cloud queries(x, y, lengths, space, pair, side_of(role)), targets(x, y, lengths, space, pair, side_of(partner));
    f64 *totals = side_of(role) ? y_totals : x_totals, epsilon = epsilons[ROLES * pair + role];
    if (first >= queries.length || !totals || epsilon == 0) return;
    int query = min(first + lane, queries.length - 1);
    Point<T> own = queries.point(query);
    f64 factor = (role < 2 ? 1 : -1) * weights[weights_at(space, pair, role) + query];

    for (int first_axis = 0; first_axis < space.dimension(); first_axis += AXES) {
        T slopes[AXES] = {};
        Total total;
        scan_terms(space, own, targets, log_weights + weights_at(space, pair, partner),
                   potentials + potential_at(space, pair, partner), epsilon,
                   [&](Point<T> target, T exponent, T square) {
                       if (exponent > total.peak) {
                           for (T& slope : slopes) slope *= exp2(total.peak - exponent);
                       }
                       T term = total.add(exponent, 1);
                       if (space.distance == EUCLIDEAN) term = square > 0 ? term * rsqrt(square) : 0;
#pragma unroll
                       for (int k = 0; k < AXES; ++k) {
                           if (first_axis + k < space.dimension())
                               slopes[k] += term * (own.at[first_axis + k] - target.at[first_axis + k]);
                       }
                   });
#pragma unroll
        for (int k = 0; k < AXES; ++k) shares[warp][k][lane] = slopes[k];
        shares[warp][AXES][lane] = total.sum, shares[warp][AXES + 1][lane] = total.peak;
        __syncthreads();
        // Each of the first warps finishes one axis.
        if (warp < AXES && first_axis + warp < space.dimension() && first + lane < queries.length) {
            Total slope, sum;
            for (int other = 0; other < SCAN_WARPS; ++other) {
                slope.add(shares[other][AXES + 1][lane], shares[other][warp][lane]);
                sum.add(shares[other][AXES + 1][lane], shares[other][AXES][lane]);
            }
            atomicAdd(totals + (queries.first_row + query) * space.dimension() + first_axis + warp,
                      factor * slope.sum / sum.sum);
        }
    }
}

// One block for each pair along x and each role along y. Its row of `findings` gets the fields of a `Review`.
extern "C" __global__ void __launch_bounds__(512, 1)
    review(const T* x, const T* y, const i64* lengths, Space space, f64* findings, const f64* updates,
           const f64* potentials, const f64* weights, const f64* epsilons) {
    i64 pair = blockIdx.x, slot = ROLES * pair + blockIdx.y, start = potential_at(space, pair, blockIdx.y);
    int length = epsilons[slot] == 0 ? 0 : Cloud(x, y, lengths, space, pair, side_of(blockIdx.y)).length;
    weights += weights_at(space, pair, blockIdx.y);
    f64 term = 0, error = 0, largest = 0;
    for (int index = threadIdx.x; index < length; index += blockDim.x) {
        if (weights[index] == 0) continue;
        f64 update = updates[start + index];
        term += weights[index] * update;
        error += weights[index] * fabs(expm1((potentials[start + index] - update) / epsilons[slot]));
        largest = max(largest, fabs(update));
    }
    f64 fields[] = {block_sum(term), block_sum(error), block_max(largest)};
    for (int field = 0; threadIdx.x == 0 && field < 3; ++field) findings[3 * slot + field] = fields[field];
}
