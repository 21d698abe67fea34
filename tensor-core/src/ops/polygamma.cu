// Derivative n + 1 of ln Gamma, by the same series and with the same poles as `cpu::special::polygamma`.

// For x >= 0: terms of (-1)^(n + 1) n! sum (x + k)^(-n - 1), until the Euler-Maclaurin series for the rest converges.
__device__ inline f64 polygamma_right(int order, f64 x) {
    const f64 BERNOULLI[8] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510};
    auto inverse_power = [](f64 base, int exponent) {
        f64 power = 1;
        for (; exponent > 0; exponent /= 2, base *= base) power *= exponent % 2 ? base : 1.0;
        return 1 / power;
    };
    f64 n = order, sum = 0;
    for (; x < 12 + n; x += 1) sum += inverse_power(x, order + 1);
    sum += 0.5 * inverse_power(x, order + 1) + (order == 0 ? -log(x) : inverse_power(x, order) / n);
    f64 term = 0.5 * (n + 1) * inverse_power(x, order + 2);
#pragma unroll
    for (int k = 2; k <= 16; k += 2) {
        sum += BERNOULLI[k / 2 - 1] * term;
        term *= (n + k) * (n + k + 1) / ((k + 1) * (k + 2) * x * x);
    }
    for (int factor = 2; factor <= order; ++factor) sum *= factor;
    return order % 2 ? sum : -sum;
}

__device__ __noinline__ f64 polygamma(int order, f64 x) {
    if (!(x < 0)) return polygamma_right(order, x);
    if (x - floor(x) == 0) return order % 2 ? infinity<f64>() : not_a_number<f64>();
    // The reflection's other term is odd or even and has period 1, so it can be read off near 0.
    f64 parity = order % 2 ? -1 : 1, offset = x - rint(x), distance = fabs(offset);
    f64 periodic = polygamma_right(order, distance) - parity * polygamma_right(order, 1 - distance);
    return (offset < 0 ? -parity : 1) * periodic + parity * polygamma_right(order, 1 - x);
}
