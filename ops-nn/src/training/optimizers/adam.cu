// In the order of `AdamRule::coefficients`.
enum { KEEP_MEAN, KEEP_SQUARE, TAKE_MEAN, TAKE_SQUARE, SHRINK, DECAY, RATE, UNBIAS, EPSILON, COEFFICIENTS };

__device__ inline void update(T& value, T gradient, T* mean, T* mean_square, const T* given) {
    gradient = with_decay(gradient, given[DECAY], value);
    T first = given[KEEP_MEAN] * *mean + given[TAKE_MEAN] * gradient;
    T second = given[KEEP_SQUARE] * *mean_square + given[TAKE_SQUARE] * gradient * gradient;
    value = given[SHRINK] * value - given[RATE] * first / (sqrt(second) * given[UNBIAS] + given[EPSILON]);
    *mean = first, *mean_square = second;
}
