// One pass of a wavelet level, down the columns or along the rows of the top left block of each image. A thread
// gathers one output, also in the transpose, so there are no atomics.

constexpr int REACH = 4;

// The low-pass and the high-pass taps from the centre outward, with zeros past their ends.
struct Filters {
    T taps[2][REACH + 1];
};

// The sample that stands at `place` of a line that is mirrored at both ends.
__device__ inline i64 mirrored(i64 place, i64 length) {
    while (place < 0 || place >= length) place = place < 0 ? -place : 2 * (length - 1) - place;
    return place;
}

// The block of lows is multiplied by `base`: as it is written, or in the transpose as it is read.
extern "C" __global__ void filter(T* out, const T* x, i64 count, Divisor height, Divisor width, i64 image_stride,
                                  i64 row_stride, bool is_along_rows, bool is_transposed, T base,
                                  const Filters filters) {
    i64 image = thread_index();
    if (image >= count) return;
    i64 column = width.split(image), row = height.split(image);
    i64 length = is_along_rows ? width.value : height.value, own = is_along_rows ? column : row;
    i64 lows = (length + 1) / 2;
    i64 position = image * image_stride + row * row_stride + column, stride = is_along_rows ? 1 : row_stride;
    const T* line = x + position - own * stride;
    T low_factor = (is_along_rows ? 2 * row < height.value : 2 * column < width.value) ? base : T(1), total = 0;

    if (!is_transposed) {
        // Even samples are the centres of lows, and odd ones of highs.
        bool is_high = own >= lows;
        i64 centre = is_high ? 2 * (own - lows) + 1 : 2 * own;
#pragma unroll
        for (int offset = -REACH; offset <= REACH; ++offset) {
            T tap = filters.taps[is_high][abs(offset)];
            if (tap != 0) total += tap * line[mirrored(centre + offset, length) * stride];
        }
        out[position] = is_high ? total : total * low_factor;
        return;
    }
    bool is_interior = own > REACH && own + REACH < length - 1;
    for (i64 centre = larger(own - REACH, 0LL); centre <= own + REACH && centre < length; ++centre) {
        bool is_high = centre % 2;
        T tap = is_interior ? filters.taps[is_high][abs(int(own - centre))] : T(0);
        // Near an end, a filter may meet this sample's mirror images too.
        for (int offset = -REACH; offset <= REACH && !is_interior; ++offset) {
            if (mirrored(centre + offset, length) == own) tap += filters.taps[is_high][abs(offset)];
        }
        if (tap == 0) continue;
        total += tap * (is_high ? line[(lows + centre / 2) * stride] : low_factor * line[centre / 2 * stride]);
    }
    out[position] = total;
}
