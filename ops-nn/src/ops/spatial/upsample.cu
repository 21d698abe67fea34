// In the order of `Interpolation`.
enum { NEAREST, LINEAR, LINEAR_ALIGNED_CORNERS, NEAREST_EXACT, AREA, CUBIC, CUBIC_ALIGNED_CORNERS };

__device__ inline f64 cubic(f64 d) { return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : ((-0.75 * d + 3.75) * d - 6) * d + 3; }

// The position is an exact fraction, so that no rounding picks the wrong cell.
__device__ inline Blend blend(const Window& window, i32 mode, i32 output) {
    i64 n = window.input, m = window.output, j = output, numerator = j * n / m, denominator = 1;
    if (mode == NEAREST_EXACT) numerator = (2 * j + 1) * n / (2 * m);
    if (mode == LINEAR || mode == CUBIC) numerator = (2 * j + 1) * n - m, denominator = 2 * m;
    if (mode == LINEAR) numerator = larger<i64>(numerator, 0);
    if (mode == LINEAR_ALIGNED_CORNERS || mode == CUBIC_ALIGNED_CORNERS) numerator = j * (n - 1), denominator = larger<i64>(m - 1, 1);
    i32 cell = numerator < 0 ? -1 : i32(numerator / denominator);
    f64 share = f64(numerator - cell * denominator) / f64(denominator);
    if (mode == AREA) {
        i32 end = i32(((j + 1) * n + m - 1) / m);
        f64 weight = 1.0 / (end - cell);
        return {cell, end, {weight, weight, weight, weight}};
    }
    if (mode >= CUBIC) {
        auto held = [&](i32 place) { return larger(0, smaller(place, i32(n - 1))); };
        Blend own{held(cell - 1), held(cell + 2) + 1, {}};
#pragma unroll
        for (int pair = 0; pair < 16; ++pair) {
            i32 tap = pair / 4 - 1, slot = pair % 4;
            if (held(cell + tap) - own.start == slot) own.weights[slot] += cubic(fabs(tap - share));
        }
        return own;
    }
    if (share == 0 || cell + 1 == n) return {cell, cell + 1, {1}};
    return {cell, cell + 2, {1 - share, share}};
}
