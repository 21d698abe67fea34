// Row i holds what the input `first + i` adds to each output: s(k) cos(pi k (2j + 1)/2n), with k the frequency.
extern "C" __global__ void dct_basis(T* basis, i64 count, Divisor length, i64 first, bool is_inverse) {
    i64 place = thread_index(), row = place;
    if (place >= count) return;
    i64 output = length.split(row), input = first + row, n = length.value;
    i64 k = is_inverse ? input : output, j = is_inverse ? output : input;
    // The period is taken out in integers, so that long lines lose no digits.
    basis[place] = T(sqrt((k == 0 ? 1.0 : 2.0) / f64(n)) * cospi(f64(k * (2 * j + 1) % (4 * n)) / f64(2 * n)));
}
