// One thread for each element of outer × length × inner.
extern "C" __global__ void filter(T* y, const T* x, const T* taps, i64 radius, Divisor length, Divisor inner, i64 count) {
    i64 element = thread_index(), line = element;
    if (element >= count) return;
    inner.split(line);
    i64 place = length.split(line);
    T sum = 0;
    for (i64 shift = larger(-radius, -place); shift <= smaller(radius, length.value - 1 - place); ++shift) {
        sum += (taps ? taps[radius + shift] : T(1)) * x[element + shift * inner.value];
    }
    y[element] = sum;
}
