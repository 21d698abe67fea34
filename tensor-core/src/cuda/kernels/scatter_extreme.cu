// Element i competes where `gather` would read it. Floats have no atomic maximum, so their bits are swapped in.
__device__ inline u32 to_bits(f32 value) { return __float_as_uint(value); }
__device__ inline u64 to_bits(f64 value) { return u64(__double_as_longlong(value)); }
__device__ inline f32 from_bits(u32 bits) { return __uint_as_float(bits); }
__device__ inline f64 from_bits(u64 bits) { return __longlong_as_double(i64(bits)); }

extern "C" __global__ void scatter_extreme(T* data, const Walk bases, i64 stride, View<const i64> indices,
                                           View<const T> values, i64 count, bool wants_largest) {
    using Bits = decltype(to_bits(T()));
    i64 i = thread_index();
    if (i >= count) return;
    Bits* place = reinterpret_cast<Bits*>(data + bases(i) + indices[i] * stride);
    T value = values[i];
    for (Bits seen = atomicOr(place, Bits(0));;) {
        Bits best = to_bits(wants_largest ? larger(from_bits(seen), value) : smaller(from_bits(seen), value));
        Bits found = best == seen ? seen : atomicCAS(place, seen, best);
        if (found == seen) return;
        seen = found;
    }
}
