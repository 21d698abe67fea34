// ln Z for `order` 0 and its derivative for 1, from the panels of `partition.rs`, which also writes `PARTITION`.
__device__ inline T log_partition(T alpha, T gap, int order) {
    const T FLOOR = T(1) / 128, MOST = 1 - T(sizeof(T) == 4 ? 0x1p-23 : 0x1p-52);
    int side = (alpha > 1) + (gap > 0) + (gap > 1), exponent;
    T coordinate = alpha > 1 && gap <= 1 ? fabs(gap) : FLOOR + (1 - FLOOR) * (gap > 1 ? 1 / gap : alpha);
    T x = 4 * frexp(fmax(fmin(coordinate, MOST), T(LEAST_GAP)), &exponent) - 3;
    const T* coefficients = PARTITION[side * OCTAVES + exponent + OCTAVES - 1][order];
    // Clenshaw's recurrence.
    T current = coefficients[TERMS - 1], previous = 0;
#pragma unroll
    for (int degree = TERMS - 2; degree > 0; --degree) {
        T next = 2 * x * current + (coefficients[degree] - previous);
        previous = current, current = next;
    }
    return x * current + (coefficients[0] - previous);
}
