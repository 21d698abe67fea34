// One thread for each word. Bit b of a word is the element b·LANES after its first, so a warp reads whole rows.
constexpr int LANES = 32, BITS = 32;

__device__ inline i64 first_element() { return thread_index() / LANES * (LANES * BITS) + thread_index() % LANES; }

extern "C" __global__ void pack(u32* words, const Stored* y, i64 count, i64 word_count, bool leaks) {
    if (thread_index() >= word_count) return;
    u32 word = 0;
    for (int bit = 0; bit < BITS; ++bit) {
        i64 index = first_element() + bit * LANES;
        if (index < count) word |= u32(leaks ? y[index] > 0 : !(y[index] <= 0)) << bit;
    }
    words[thread_index()] = word;
}

// A null `dy` means `dx` itself.
extern "C" __global__ void gate(Stored* dx, const Stored* dy, const u32* words, i64 count, i64 word_count, bool leaks,
                                T leak) {
    if (thread_index() >= word_count) return;
    if (!dy) dy = dx;
    u32 word = words[thread_index()];
    for (int bit = 0; bit < BITS; ++bit) {
        i64 index = first_element() + bit * LANES;
        if (index < count) dx[index] = word >> bit & 1 ? T(dy[index]) : leaks ? leak * dy[index] : T(0);
    }
}
