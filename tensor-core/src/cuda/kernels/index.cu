// Element i belongs at `bases(i) + indices[i] * stride` of the data. The indices have been checked.

extern "C" __global__ void gather(Stored* out, const Stored* data, const Walk bases, i64 stride, View<const i64> indices,
                                  i64 count) {
    i64 i = thread_index();
    if (i < count) out[i] = data[bases(i) + indices[i] * stride];
}

// `ranks` holds the running count of the flags.
extern "C" __global__ void list_flags(i64* out, const bool* flags, const i64* ranks, i64 count) {
    i64 i = thread_index();
    if (i < count && flags[i]) out[ranks[i] - 1] = i;
}
