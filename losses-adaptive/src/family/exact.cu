// The general loss in f64, accurate for every alpha and every residual. The formulas and letters are in `exact.rs`.

constexpr f64 LEAST_GAP = 0x1p-52;

// rho and its derivatives by x, by the shape and by the scale.
template <class E> struct Loss {
    E value, by_x, by_shape, by_scale;
};

// ln(1 + (x/scale)^2/spread), also where the ratio overflows.
__device__ inline f64 log_ratio(f64 x, f64 scale, f64 spread) {
    f64 ratio = square(x / scale) / spread;
    return is_finite(ratio) ? log1p(ratio) : 2 * (log(fabs(x)) - log(scale)) - log(spread);
}

// factor * e^t, also where e^t alone is out of range.
__device__ inline f64 times_exp(f64 factor, f64 t) { return fabs(t) < 700 ? factor * exp(t) : exp(t + log(factor)); }

// Of the three ways to a divided difference, this takes one that does not cancel.
__device__ inline f64 exact_slope_by_alpha(f64 alpha, f64 gap, f64 L) {
    f64 b = fabs(gap), t = 0.5 * alpha * L, m = 0.5 * gap * L;
    Differences<f64> at = differences(t, m);
    if (fabs(m) < 1 && L < 1) return 0.25 * b * L * L * L * at.second;
    f64 growth = times_exp(b, t);
    if (growth == infinity<f64>()) return growth;
    f64 value = fabs(t) < 1 ? b * at.value : (growth - b) / t;
    f64 slope = fabs(t) < 1 ? b * at.slope : (growth - value) / t;
    if (fabs(m) < 1) return 0.25 * L * (L * slope - value + b * series(m));
    f64 remainder = L < 1 ? 0.5 - L * differences(0.0, -L).second : (L + expm1(-L)) / (L * L);
    return 0.5 * L * L / gap * (growth * remainder - slope);
}

// Few elements need this, so it stays out of line and out of the callers' registers.
__device__ __noinline__ Loss<f64> exact_loss(f64 x, f64 alpha, f64 gap, f64 scale, bool needs_shape) {
    f64 r = x / scale, b = fabs(gap), side = copysign(1.0, gap), m, value, by_shape;
    if (b == infinity<f64>()) {
        m = side * 0.5 * r * r, value = side * expm1(m), by_shape = is_nan(x) ? x : 0;
    } else {
        f64 L = log_ratio(x, scale, b), t = alpha == 0 ? 0 : 0.5 * alpha * L;
        m = 0.5 * gap * L;
        value = b <= LEAST_GAP ? 0.5 * r * r : fabs(t) < 1 ? 0.5 * b * L * series(t) : (times_exp(b, t) - b) / alpha;
        by_shape = needs_shape ? exact_slope_by_alpha(alpha, gap, L) : 0;
    }
    f64 by_x = copysign(times_exp(fabs(r), m), r) / scale;
    return {value, by_x, by_shape, -r * by_x};
}

__device__ inline Loss<T> rounded(Loss<f64> loss) {
    return {T(loss.value), T(loss.by_x), T(loss.by_shape), T(loss.by_scale)};
}
