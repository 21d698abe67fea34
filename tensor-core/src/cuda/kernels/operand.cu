// An input of an elementwise kernel, read four neighbours at a time.
template <class E> struct Operand {
    enum Access : u64 { CONSTANT, PACKED, REPEATED, SCATTERED };

    const E* data;
    E constant;
    Access access;
    Walk walk;

    // The elements from `first`, which is a multiple of 4. Those at `count` and beyond repeat the last.
    __device__ Pack<E> load(i64 first, i64 count) const {
        if (access == PACKED && first + 4 <= count) return *reinterpret_cast<const Pack<E>*>(data + walk(first));
        if (access == CONSTANT || access == REPEATED) {
            E value = access == CONSTANT ? constant : data[walk(first)];
            return {{value, value, value, value}};
        }
        Pack<E> pack;
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) pack.at[lane] = data[walk(smaller(first + lane, count - 1))];
        return pack;
    }
};

// Writes the elements from `first` of a dense output that starts its allocation.
template <class E> __device__ inline void store(E* out, i64 first, i64 count, const Pack<E>& pack) {
    if (first + 4 <= count) {
        *reinterpret_cast<Pack<E>*>(out + first) = pack;
        return;
    }
#pragma unroll
    for (int lane = 0; lane < 3; ++lane) {
        if (first + lane < count) out[first + lane] = pack.at[lane];
    }
}

