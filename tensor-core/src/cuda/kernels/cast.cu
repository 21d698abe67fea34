// Conversions from T. One kernel serves every target, which is given by its place in `ALL`.

// Sets `misfit` unless the integer type E holds the value once its fraction is dropped.
template <class E> __device__ E to_integer(T value, u32* misfit) {
    bool is_in_range = !IS_FLOAT || (f64(value) >= -0x1p63 && f64(value) < 0x1p63);
    i64 whole = is_in_range ? i64(value) : 0;
    if (misfit && (!is_in_range || i64(E(whole)) != whole)) atomicMax(misfit, 1u);
    return E(whole);
}

template <class Half> __device__ Half to_half(T value) {
    Half half;
    half = f32(value);
    return half;
}

template <class Convert> __device__ void convert(void* out, i64 first, i64 count, Pack<T> values, Convert function) {
    using E = decltype(function(T()));
    Pack<E> results;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) results.at[lane] = function(values.at[lane]);
    store(static_cast<E*>(out), first, count, results);
}

extern "C" __global__ void cast(void* out, i32 target, i64 count, const Operand<T> source, u32* misfit) {
    i64 first = 4 * thread_index();
    if (first >= count) return;
    Pack<T> values = source.load(first, count);
    switch (target) {
        case 0: return convert(out, first, count, values, [](T x) { return f32(x); });
        case 1: return convert(out, first, count, values, [](T x) { return f64(x); });
        case 2: return convert(out, first, count, values, [=](T x) { return to_integer<i64>(x, misfit); });
        case 3: return convert(out, first, count, values, [=](T x) { return to_integer<u32>(x, misfit); });
        case 4: return convert(out, first, count, values, [=](T x) { return to_integer<u8>(x, misfit); });
        case 5: return convert(out, first, count, values, [](T x) { return x != T(0); });
    case 6: return convert(out, first, count, values, [](T x) { return to_half<bf16>(x); });
    default: return convert(out, first, count, values, [](T x) { return to_half<f16>(x); });
    }
}
