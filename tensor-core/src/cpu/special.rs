//! The special function that libm lacks, in `f64` and one value at a time.

/// The Bernoulli numbers B₂, B₄, …, B₁₆.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// ψ⁽ⁿ⁾(x), derivative n + 1 of ln Γ. Order 0 is the digamma function.
///
/// At the poles, an odd order gives +∞. An even one gives −∞ at 0 and NaN at the negative integers.
pub(crate) fn polygamma(order: u8, x: f64) -> f64 {
    let (n, parity) = (f64::from(order), if order.is_multiple_of(2) { 1.0 } else { -1.0 });
    if x < 0.0 {
        let fraction = x - x.floor();
        if fraction == 0.0 {
            return if parity < 0.0 { f64::INFINITY } else { f64::NAN };
        }
        // ψ⁽ⁿ⁾(x) − (−1)ⁿ·ψ⁽ⁿ⁾(1 − x) is odd or even and has period 1, so it can be read off near 0.
        let near = x - x.round();
        let (distance, side) = (near.abs(), if near < 0.0 { -parity } else { 1.0 });
        let periodic = side * (polygamma(order, distance) - parity * polygamma(order, 1.0 - distance));
        return periodic + parity * polygamma(order, 1.0 - x);
    }
    // ψ⁽ⁿ⁾(x) = (−1)ⁿ⁺¹·n!·Σ (x + k)⁻ⁿ⁻¹: add terms until the Euler–Maclaurin series for the rest converges.
    let (mut x, mut sum, power) = (x, 0.0, -i32::from(order) - 1);
    while x < 12.0 + n {
        sum += x.powi(power);
        x += 1.0;
    }
    sum += 0.5 * x.powi(power) + if order == 0 { -x.ln() } else { x.powi(power + 1) / n };
    let mut term = 0.5 * (n + 1.0) * x.powi(power - 1);
    for (bernoulli, k) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
        sum += bernoulli * term;
        term *= (n + k) * (n + k + 1.0) / ((k + 1.0) * (k + 2.0) * x * x);
    }
    -parity * (1..=order).map(f64::from).product::<f64>() * sum
}
