// The threads that share one line: a power of two that is part of a warp, or else the whole block. A team beyond the
// last line has no elements, but still joins the reductions of its warp.
struct Team {
    i64 line, length;
    i32 size, member;

    __device__ Team(i32 size, i64 lines, i64 full_length) : size(size) {
        line = thread_index() >> (__ffs(size) - 1);
        length = line < lines ? full_length : 0;
        member = threadIdx.x & (size - 1);
    }

    template <class Work>
    __device__ void for_each(Work work) const {
        for (i64 index = member; index < length; index += size) work(index);
    }

    template <class E, class Combine>
    __device__ E reduce(E value, Combine combine) const {
        if (size > WARP) return block_reduce(value, combine);
        for (i32 bit = size / 2; bit > 0; bit /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, bit));
        return value;
    }

    // The sum of `term` over the line, in f64.
    template <class Term>
    __device__ f64 sum(Term term) const {
        f64 total = 0;
        for_each([&](i64 index) { total += term(index); });
        return reduce(total, [](f64 a, f64 b) { return a + b; });
    }
};
