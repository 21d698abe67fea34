// Applies `formula` to four neighbours in each thread. `out` may be one of the inputs.

using Out = decltype(formula(nullptr, nullptr));

struct Inputs {
    Operand<T> operands[INPUTS];
    struct alignas(8) {
        T value;
    } numbers[NUMBERS + 1];
};

extern "C" __global__ void apply_formula(void* out, u32 form, i64 count, const Inputs inputs) {
    i64 first = 4 * thread_index();
    if (first >= count) return;
    Pack<T> packs[INPUTS];
    T numbers[NUMBERS + 1];
#pragma unroll
    for (int k = 0; k < INPUTS; ++k) packs[k] = inputs.operands[k].load(first, count);
#pragma unroll
    for (int k = 0; k <= NUMBERS; ++k) numbers[k] = inputs.numbers[k].value;

    Pack<Out> results;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
        T values[INPUTS];
#pragma unroll
        for (int k = 0; k < INPUTS; ++k) values[k] = packs[k].at[lane];
        results.at[lane] = formula(values, numbers);
    }
    store(out, form, first, count, results);
}
