// One thread for each line, whose terms it overwrites.
extern "C" __global__ void recur(T* terms, const T* factors, i64 lines, i64 length, f64 last) {
    if (thread_index() >= lines) return;
    for (i64 index = thread_index() * length; index < (thread_index() + 1) * length; ++index) {
        last = factors[index] * last + terms[index];
        terms[index] = T(last);
    }
}
