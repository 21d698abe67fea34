// How the elements behind an operand or a result of f32 are kept. The order is that of `operand.rs`.
enum Form : u32 { PLAIN_FORM, BF16_FORM, F16_FORM };

template <class E> constexpr bool MAY_BE_HALF = false;
template <> constexpr bool MAY_BE_HALF<f32> = true;

// An input of an elementwise kernel, read four neighbours at a time. Halves are widened as they are loaded.
template <class E> struct Operand {
    enum Access : u32 { CONSTANT, PACKED, REPEATED, SCATTERED };

    const void* data;
    E constant;
    alignas(8) Access access;
    Form form;
    Walk walk;

    // The elements from `first`, which is a multiple of 4. Those at `count` and beyond repeat the last.
    __device__ Pack<E> load(i64 first, i64 count) const {
        if (access == CONSTANT) return {{constant, constant, constant, constant}};
        if constexpr (MAY_BE_HALF<E>) {
            if (form != PLAIN_FORM) {
                Pack<unsigned short> bits = read<unsigned short>(first, count);
                Pack<E> pack;
#pragma unroll
                for (int lane = 0; lane < 4; ++lane) {
                    pack.at[lane] = form == BF16_FORM ? f32(bf16{bits.at[lane]}) : f32(f16{bits.at[lane]});
                }
                return pack;
            }
        }
        return read<E>(first, count);
    }

    template <class Kept> __device__ Pack<Kept> read(i64 first, i64 count) const {
        const Kept* kept = static_cast<const Kept*>(data);
        if (access == PACKED && first + 4 <= count) return *reinterpret_cast<const Pack<Kept>*>(kept + walk(first));
        if (access == REPEATED) {
            Kept value = kept[walk(first)];
            return {{value, value, value, value}};
        }
        Pack<Kept> pack;
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) pack.at[lane] = kept[walk(smaller(first + lane, count - 1))];
        return pack;
    }
};

// Writes the elements from `first` of a dense output that starts its allocation.
template <class Kept, class E> __device__ inline void store(Kept* out, i64 first, i64 count, const Pack<E>& values) {
    Pack<Kept> pack;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) pack.at[lane] = values.at[lane];
    if (first + 4 <= count) {
        *reinterpret_cast<Pack<Kept>*>(out + first) = pack;
        return;
    }
#pragma unroll
    for (int lane = 0; lane < 3; ++lane) {
        if (first + lane < count) out[first + lane] = pack.at[lane];
    }
}

template <class E> __device__ inline void store(void* out, u32 form, i64 first, i64 count, const Pack<E>& values) {
    if constexpr (MAY_BE_HALF<E>) {
        if (form == BF16_FORM) return store(static_cast<bf16*>(out), first, count, values);
        if (form == F16_FORM) return store(static_cast<f16*>(out), first, count, values);
    }
    store(static_cast<E*>(out), first, count, values);
}
