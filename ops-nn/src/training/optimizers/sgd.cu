// In the order of `SgdRule::coefficients`.
enum { RATE, DECAY, MOMENTUM, INTAKE, IS_NESTEROV, COEFFICIENTS };

__device__ inline void update(T& value, T gradient, T* velocity, T*, const T* given) {
    T direction = gradient = with_decay(gradient, given[DECAY], value);
    if (velocity) direction = *velocity = given[MOMENTUM] * *velocity + given[INTAKE] * gradient;
    value -= given[RATE] * (given[IS_NESTEROV] != 0 ? gradient + given[MOMENTUM] * direction : direction);
}
