// Each thread makes two values from one block of the stream, as the host does.

// The leading `digits` bits as a fraction.
__device__ inline f64 unit(u64 bits, int digits) { return f64(bits >> (64 - digits)) / f64(1ULL << digits); }

// Integers are uniform on `span` values from `start`. Floats are uniform on [0, 1), or normal.
extern "C" __global__ void draw(T* out, i64 count, RandomStream stream, bool is_normal, i32 digits, i64 start,
                                u64 span) {
    i64 first = 2 * thread_index();
    if (first >= count) return;
    Pack<u32> words = stream.block(thread_index());
    u64 a = u64(words.at[1]) << 32 | words.at[0], b = u64(words.at[3]) << 32 | words.at[2];
    T values[2];
    if (!IS_FLOAT) {
        values[0] = T(plus(start, i64(__umul64hi(a, span)))), values[1] = T(plus(start, i64(__umul64hi(b, span))));
    } else if (is_normal) {
        f64 radius = sqrt(-2 * log(1 - unit(a, 53))), angle = 6.283185307179586 * unit(b, 53);
        values[0] = T(radius * cos(angle)), values[1] = T(radius * sin(angle));
    } else {
        values[0] = T(unit(a, digits)), values[1] = T(unit(b, digits));
    }
    out[first] = values[0];
    if (first + 1 < count) out[first + 1] = values[1];
}
