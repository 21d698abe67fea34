// In the order of `AdagradRule::coefficients`.
enum { RATE, DECAY, EPSILON, COEFFICIENTS };

__device__ inline void update(T& value, T gradient, T* sum_of_squares, T*, const T* given) {
    gradient = with_decay(gradient, given[DECAY], value);
    T sum = *sum_of_squares += gradient * gradient;
    value -= given[RATE] * gradient / (sqrt(sum) + given[EPSILON]);
}
