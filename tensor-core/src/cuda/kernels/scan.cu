// Running sums, in Wide. Floats give T and all else i64, so one of `out` and `wide_out` is null.

__device__ inline void put(T* out, Wide* wide_out, i64 index, Wide total) {
    if (out) out[index] = T(total);
    else if (wide_out) wide_out[index] = total;
}

// A thread for each line, where neighbouring lines lie side by side. Lines run along the first axis.
extern "C" __global__ void scan_across(T* out, Wide* wide_out, View<const T> x, i64 lines, i64 length) {
    i64 line = thread_index();
    if (line >= lines) return;
    Wide total = 0;
    for (i64 index = line; index < lines * length; index += lines) {
        total = plus(total, Wide(x[index]));
        put(out, wide_out, index, total);
    }
}

// A warp for each segment of a line. It starts from the running sum of the earlier segments, if `earlier` holds those,
// and leaves its own total in `totals`, if that is not null.
extern "C" __global__ void scan_along(T* out, Wide* wide_out, Wide* totals, const Wide* earlier, View<const T> x,
                                      i64 lines, i64 length, Divisor segments, i64 segment_length) {
    i64 job = thread_index() / WARP, line = job;
    i64 segment = segments.split(line);
    if (line >= lines) return;
    int lane = threadIdx.x % WARP;
    i64 start = segment * segment_length, end = smaller(start + segment_length, length);
    Wide carry = earlier && segment > 0 ? earlier[job - 1] : Wide(0);
    for (i64 place = start + lane; place - lane < end; place += WARP) {
        Wide total = place < end ? Wide(x[line * length + place]) : Wide(0);
        for (int distance = 1; distance < WARP; distance *= 2) {
            Wide before = __shfl_up_sync(ALL_LANES, total, distance);
            if (lane >= distance) total = plus(before, total);
        }
        total = plus(carry, total);
        if (place < end) put(out, wide_out, line * length + place, total);
        carry = __shfl_sync(ALL_LANES, total, WARP - 1);
    }
    if (totals && lane == 0) totals[job] = carry;
}
