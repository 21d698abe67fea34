// `scatter_add` with totals in f64, in three launches. Element i belongs at `bases(i) + indices[i] * stride` of the data,
// and its total lies at `slots(i) + indices[i] * slot_stride`. Threads with equal indices store equal values, which only
// an atomic may do.

extern "C" __global__ void widen(f64* totals, const Walk slots, i64 slot_stride, View<const i64> indices, i64 count,
                                 const T* data, const Walk bases, i64 stride) {
    i64 i = thread_index();
    if (i >= count) return;
    u64 bits = u64(__double_as_longlong(f64(data[bases(i) + indices[i] * stride])));
    atomicExch(reinterpret_cast<u64*>(totals + slots(i) + indices[i] * slot_stride), bits);
}

extern "C" __global__ void add(f64* totals, const Walk slots, i64 slot_stride, View<const i64> indices, i64 count,
                               View<const T> values) {
    i64 i = thread_index();
    if (i < count) atomicAdd(totals + slots(i) + indices[i] * slot_stride, f64(values[i]));
}

extern "C" __global__ void narrow(const f64* totals, const Walk slots, i64 slot_stride, View<const i64> indices,
                                  i64 count, T* data, const Walk bases, i64 stride) {
    i64 i = thread_index();
    if (i >= count) return;
    atomicExch(data + bases(i) + indices[i] * stride, T(totals[slots(i) + indices[i] * slot_stride]));
}
