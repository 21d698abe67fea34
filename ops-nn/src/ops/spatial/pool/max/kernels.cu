// Max pooling. Each thread has one element of the result, so spreading gathers and needs no atomics.

// The winning taps are bytes, unless a window has more than 256.
struct Winners {
    const void* data;
    bool are_bytes;

    __device__ i64 operator[](i64 index) const {
        return are_bytes ? static_cast<const u8*>(data)[index] : static_cast<const u32*>(data)[index];
    }
};

// Where a pixel has the volume and the lane of `cell`, among the inputs or the outputs.
__device__ inline i64 position(const Cell& cell, const Windows& windows, i32 Window::* side, i64 lanes, i32 plane,
                               i32 row, i32 column) {
    i64 rows = (cell.volume * (windows.along[0].*side) + plane) * (windows.along[1].*side) + row;
    return (rows * (windows.along[2].*side) + column) * lanes + cell.lane;
}

// `winners` may be null.
extern "C" __global__ void search(T* y, const T* x, void* winners, bool are_bytes, const Windows windows, i64 count,
                                  Divisor depth, Divisor height, Divisor width, Divisor lanes) {
    if (thread_index() >= count) return;
    Cell cell(thread_index(), depth, height, width, lanes);
    T best = 0;
    i64 leader = -1;
    windows.for_each(cell, false, [&](i64 tap, i32 plane, i32 row, i32 column) {
        T value = x[position(cell, windows, &Window::input, lanes.value, plane, row, column)];
        if (value > best || is_nan(value) || leader < 0) best = value, leader = tap;
    });
    y[thread_index()] = best;
    if (winners && are_bytes) static_cast<u8*>(winners)[thread_index()] = u8(leader);
    if (winners && !are_bytes) static_cast<u32*>(winners)[thread_index()] = u32(leader);
}

// Gives each input the sum over the windows that it won, or else each output the input that won.
extern "C" __global__ void route(T* to, const T* from, const void* taps, bool are_bytes, const Windows windows,
                                 i64 count, Divisor depth, Divisor height, Divisor width, Divisor lanes, bool spreads) {
    if (thread_index() >= count) return;
    Cell cell(thread_index(), depth, height, width, lanes);
    Winners winners{taps, are_bytes};
    T sum = 0;
    windows.for_each(cell, spreads, [&](i64 tap, i32 plane, i32 row, i32 column) {
        i64 partner = spreads ? position(cell, windows, &Window::output, lanes.value, plane, row, column)
                              : position(cell, windows, &Window::input, lanes.value, plane, row, column);
        if (winners[spreads ? partner : thread_index()] == tap) sum += from[partner];
    });
    to[thread_index()] = sum;
}
