// The fused loss. The number of threads is a multiple of that of the columns, so a thread that steps through the
// elements by it stays in one column: it prepares the column once, and its reads are coalesced.
//
// Any output may be null. `out` gets the gradient of the residuals if `wants_slopes` is set, and else the losses.
// `by_shape` and `by_scale` get a partial sum from each thread, and `totals` the weighted sum of each block's losses.
// If `x` is null, the residuals are in `out`.
extern "C" __global__ void robust_loss(T* out, T* by_shape, T* by_scale, f64* totals, const T* x, const T* shapes,
                                       Divisor shape_count, const T* scales, Divisor scale_count, View<const T> weights,
                                       T factor, i64 count, i64 threads, bool wants_slopes, const Formula formula) {
    i64 thread = thread_index();
    f64 total = 0;
    if (thread < threads) {
        i64 of_shapes = thread, of_scales = thread;
        Column column(formula, shapes[shape_count.split(of_shapes)], scales[scale_count.split(of_scales)]);
        bool is_likelihood = formula.is_likelihood != 0, wants_values = totals || !wants_slopes;
        T normaliser = is_likelihood && wants_values ? column.normaliser(0) + log(column.scale) : T(0);
        T weight_sum = 0, shape_sum = 0, scale_sum = 0;
        const T* residuals = x ? x : out;
        T next = residuals[thread];
        for (i64 i = thread; i < count; i += threads) {
            // The next row is on its way while this one is worked on.
            T residual = next, given = weights.data ? weights[i] : T(1), weight = given * factor;
            if (i + threads < count) next = residuals[i + threads];
            // What has no weight is not looked at, so padding may hold anything.
            Loss<T> loss = column.at(given == 0 ? T(0) : residual, by_shape != nullptr);
            if (out) out[i] = wants_slopes ? weight * loss.by_x : loss.value + normaliser;
            if (totals) total += weight * (loss.value + normaliser);
            weight_sum += weight, shape_sum += weight * loss.by_shape, scale_sum += weight * loss.by_scale;
        }
        // The normaliser's share is the same in every row.
        if (is_likelihood && by_shape) shape_sum += weight_sum * column.normaliser(1);
        if (is_likelihood) scale_sum += weight_sum * column.inverse_scale;
        if (by_shape) by_shape[thread] = shape_sum * column.shape_slope;
        if (by_scale) by_scale[thread] = scale_sum * column.scale_slope;
    }
    if (!totals) return;
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// What each latent stands for, as a shape or as a scale.
extern "C" __global__ void read_back(T* out, View<const T> latents, i64 count, bool is_scale, const Formula formula) {
    i64 i = thread_index();
    if (i >= count) return;
    Column column(formula, latents[i], latents[i]);
    out[i] = is_scale ? column.scale : column.shape;
}

extern "C" __global__ void log_partitions(T* out, View<const T> alphas, i64 count, i32 order) {
    i64 i = thread_index();
    if (i < count) out[i] = log_partition(alphas[i], gap_from(alphas[i] - 2), order);
}

// Rejection from a Cauchy distribution, with the same random words as `sample.rs`.
extern "C" __global__ void draw_samples(T* out, View<const T> alphas, i64 count, RandomStream random) {
    i64 i = thread_index();
    if (i >= count) return;
    auto uniform = [](u32 high, u32 low) { return (f64(u64(high) << 20 | low >> 12) + 0.5) * 0x1p-52; };
    RandomStream own = random.derive(i);
    f64 alpha = alphas[i], gap = alpha == 2 ? -LEAST_GAP : alpha - 2;
    for (u64 attempt = 0;; ++attempt) {
        Pack<u32> words = own.block(attempt);
        f64 proposal = 1.4142135623730951 * tan(3.141592653589793 * (uniform(words.at[0], words.at[1]) - 0.5));
        f64 density = exp(-exact_loss(proposal, alpha, gap, 1, false).value);
        if (uniform(words.at[2], words.at[3]) <= (1 + 0.5 * proposal * proposal) * density) {
            out[i] = T(proposal);
            return;
        }
    }
}
