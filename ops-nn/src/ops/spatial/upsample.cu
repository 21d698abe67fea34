// In the order of `Interpolation`.
enum { NEAREST, LINEAR, LINEAR_ALIGNED_CORNERS };

// The position is an exact fraction, so that no rounding picks the wrong cell.
__device__ inline Blend blend(const Window& window, i32 interpolation, i32 output) {
    i64 n = window.input, m = window.output, j = output, numerator = j * n / m, denominator = 1;
    if (interpolation == LINEAR) numerator = larger<i64>((2 * j + 1) * n - m, 0), denominator = 2 * m;
    if (interpolation == LINEAR_ALIGNED_CORNERS) numerator = j * (n - 1), denominator = larger<i64>(m - 1, 1);
    i32 cell = i32(numerator / denominator);
    f64 share = f64(numerator % denominator) / f64(denominator);
    if (share == 0 || cell + 1 == n) return {cell, cell + 1, {1, 0}};
    return {cell, cell + 2, {1 - share, share}};
}
