// One thread for each value, of which `each` belong to one line. NaN counts as the largest.
__device__ inline bool is_below(T a, T b) { return a < b || (is_nan(b) && !is_nan(a)); }

extern "C" __global__ void search_sorted(i64* places, const T* lines, i64 length, const T* values, i64 each, i64 count,
                                         bool goes_right) {
    if (thread_index() >= count) return;
    const T* line = lines + thread_index() / each * length;
    T value = values[thread_index()];
    i64 low = 0, high = length;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (goes_right ? !is_below(value, line[middle]) : is_below(line[middle], value)) low = middle + 1;
        else high = middle;
    }
    places[thread_index()] = low;
}
