// Sets the flag at `place` if the gradient has an element that is NaN or larger than `limit`.
extern "C" __global__ void flag_extreme(u32* flags, i64 place, const T* gradient, i64 count, T limit) {
    i64 index = thread_index();
    if (index < count && !(fabs(gradient[index]) <= limit)) atomicMax(flags + place, 1u);
}
