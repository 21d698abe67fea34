// The losses of one column of residuals, in T, by the formulas of `general.rs` and `students_t.rs`.

// The numbers of `Formula::numbers`.
struct Formula {
    T is_bounded, is_students_t, low, high, low_gap, high_gap, span;
    T has_softplus, floor, scale_span, is_likelihood;
};

// Up to this u, products of 1 + u with the other factors of a loss stay finite in f32.
constexpr f64 LARGEST_RATIO = 0x1p90;

// C(nu) of Student's t for `order` 0, and its derivative by ln nu for 1.
__device__ inline T students_normaliser(T df, int order) {
    const T ASYMPTOTIC[6] = {T(1.0 / 4), T(-1.0 / 24), T(1.0 / 20), T(-17.0 / 112), T(31.0 / 36), T(-691.0 / 88)};
    T shifted = df, product = 1, slope = 0;
    for (int k = 0; k < (sizeof(T) == 4 ? 3 : 12); ++k, shifted += 2) {
        T inverse = 1 / (shifted + 1);
        product *= shifted * inverse * (1 + inverse);
        slope -= df * inverse / (shifted * (shifted + 2));
    }
    T inverse = 1 / shifted, power = inverse, value = (T(1.8378770664093453) - log(product)) / 2;
#pragma unroll
    for (int k = 0; k < 6; ++k, power *= inverse * inverse) {
        value += ASYMPTOTIC[k] * power;
        slope -= ASYMPTOTIC[k] * (2 * k + 1) * power * (df * inverse);
    }
    return order == 0 ? value : slope;
}

__device__ __noinline__ Loss<f64> exact_students_loss(f64 x, f64 df, f64 scale) {
    f64 L = log_ratio(x, scale, df), pull = -(df + 1) * expm1(-L);
    return {0.5 * (df + 1) * L, x == 0 ? 0 : pull / x, 0.5 * (df * L - pull), -pull / scale};
}

__device__ inline T gap_from(T gap) { return fabs(gap) < T(LEAST_GAP) ? -T(LEAST_GAP) : gap; }

// All that the rows of a column share. `shape` is alpha or nu, and the slopes are derivatives by the two inputs.
struct Column {
    bool is_students_t;
    T shape, shape_slope = 1, gap, inverse_spread, inverse_exponent, scale, scale_slope = 1, inverse_scale;

    __device__ Column(const Formula& formula, T p, T q) : is_students_t(formula.is_students_t != 0) {
        shape = is_students_t ? exp(p > 50 ? T(50) : p) : p, gap = p - 2, scale = q;
        if (formula.is_bounded != 0) {
            // Measured from the nearer bound, so that alpha - 2 keeps its digits.
            T decay = exp(-fabs(p)), share = 1 / (1 + decay), inset = formula.span * decay * share;
            shape = p > 0 ? formula.high - inset : formula.low + inset;
            gap = p > 0 ? formula.high_gap - inset : formula.low_gap + inset;
            shape_slope = inset * share;
        }
        if (formula.has_softplus != 0) {
            T shifted = q + T(0.5413248546129181), decay = exp(-fabs(shifted));
            scale = formula.floor + formula.scale_span * ((shifted > 0 ? shifted : T(0)) + log1p(decay));
            scale_slope = formula.scale_span * (shifted > 0 ? T(1) : decay) / (1 + decay);
        }
        gap = gap_from(gap);
        inverse_spread = 1 / (is_students_t ? shape : fabs(gap));
        inverse_exponent = 2 / shape, inverse_scale = 1 / scale;
    }

    // The logarithm of the normalising constant at a scale of 1, or its derivative by the shape.
    __device__ T normaliser(int order) const {
        return is_students_t ? students_normaliser(shape, order) : log_partition(shape, gap, order);
    }

    __device__ Loss<T> at(T x, bool needs_shape) const {
        T r = x * inverse_scale, u = r * r * inverse_spread, L = log1p(u);
        if (is_students_t) {
            if (!(u <= T(LARGEST_RATIO))) return rounded(exact_students_loss(x, shape, scale));
            T weight = (shape + 1) / (1 + u);
            return {(shape + 1) * L / 2, weight * inverse_spread * r * inverse_scale, (shape * L - weight * u) / 2,
                    -weight * u * inverse_scale};
        }
        T t = shape * L / 2, m = gap * L / 2, exponent = shape < 1 ? t : m;
        bool is_moderate = needs_shape ? shape >= -2 && shape <= 4 : fabs(shape) <= T(1e6);
        if (!(fabs(exponent) <= 16 && u <= T(LARGEST_RATIO) && is_moderate)) {
            return rounded(exact_loss(x, shape, gap, scale, needs_shape));
        }
        // One exponential gives both e^t and e^m, which differ by the factor 1 + u.
        T power = exp(exponent);
        T exp_t = shape < 1 ? power : power * (1 + u), exp_m = shape < 1 ? power / (1 + u) : power;
        T at_t = fabs(t) < 1 ? L * series(t) : (exp_t - 1) * inverse_exponent, by_x = r * exp_m * inverse_scale;
        T integral = needs_shape ? alpha_integral(L, t, m, exp_t, exp_m, at_t) : T(0);
        return {fabs(gap) * at_t / 2, by_x, fabs(gap) * integral / 4, -r * by_x};
    }

    // L^3 E[t, t, m], from the series if L < 1 and else as L^2 E'(t) - L E(t) + L E(m).
    __device__ T alpha_integral(T L, T t, T m, T exp_t, T exp_m, T at_t) const {
        Differences<T> near_zero = differences(t, m);
        if (L < 1) return L * L * L * near_zero.second;
        T from_t = fabs(t) < 1 ? L * (L * near_zero.slope - near_zero.value)
                               : (L * exp_t - at_t) * inverse_exponent - at_t;
        return from_t + (fabs(m) < 1 ? L * series(m) : 2 * (exp_m - 1) * copysign(inverse_spread, gap));
    }
};
