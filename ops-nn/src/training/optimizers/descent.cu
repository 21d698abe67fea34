// One thread updates one element by the rule's `update`. Moments that the rule does not keep are null.

struct Coefficients {
    T at[COEFFICIENTS];
};

extern "C" __global__ void step(T* values, const T* gradient, T* first, T* second, i64 count,
                                const Coefficients given) {
    i64 index = thread_index();
    if (index >= count) return;
    update(values[index], gradient[index], first ? first + index : nullptr, second ? second + index : nullptr,
           given.at);
}
