// Sums the terms of a loss as they are computed, in f64 and in a fixed order. `target` may be null.
extern "C" __global__ void sum_terms(f64* partials, View<const T> x, View<const T> target, i64 count, i32 kind) {
    f64 sum = 0;
#pragma unroll 4
    for (i64 index = thread_index(); index < count; index += thread_count()) {
        sum += term(kind, x[index], target.data ? target[index] : T(0));
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

// One block.
extern "C" __global__ void finish(T* loss, const f64* partials, i64 count, f64 divisor) {
    f64 sum = 0;
    for (i64 index = threadIdx.x; index < count; index += blockDim.x) sum += partials[index];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *loss = T(sum / divisor);
}
