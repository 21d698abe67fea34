// Adds element i where `gather` would read it.

template <class E> __device__ inline void add_to(E* total, E value) { atomicAdd(total, value); }
__device__ inline void add_to(i64* total, i64 value) { atomicAdd(reinterpret_cast<u64*>(total), u64(value)); }

extern "C" __global__ void scatter_add(T* data, const Walk bases, i64 stride, View<const i64> indices,
                                       View<const T> values, i64 count) {
    i64 i = thread_index();
    if (i < count) add_to(data + bases(i) + indices[i] * stride, values[i]);
}
