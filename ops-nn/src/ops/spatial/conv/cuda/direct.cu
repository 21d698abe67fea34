// Convolutions whose groups are too small to fill a tile, such as depthwise ones. Neighbouring threads take
// neighbouring channels, across groups.

// One thread for each element of the result.
extern "C" __global__ void convolve(T* result, const T* source, const T* weight, const T* bias, const Plan plan,
                                    const Windows windows, i64 count, Divisor depth, Divisor height, Divisor width,
                                    Divisor channels, Divisor others) {
    if (thread_index() >= count) return;
    Cell cell(thread_index(), depth, height, width, channels);
    i64 group = cell.lane, own = others.split(group);
    source += group * plan.sources * plan.source.channel;
    weight += group * windows.taps() * plan.sources * plan.others + own;
    T sum = bias ? bias[cell.lane] : T(0);
    windows.for_each(cell, plan.is_transposed, [&](i64 tap, i32 plane, i32 row, i32 column) {
        const T* values = source + plan.source.of(cell.volume, plane, row, column);
        const T* weights = weight + tap * plan.sources * plan.others;
        for (i32 channel = 0; channel < plan.sources; ++channel) {
            sum += values[channel * plan.source.channel] * weights[channel * plan.others];
        }
    });
    result[thread_index()] = sum;
}

// One thread for each weight and each of `parts`, which takes every so many pixels.
extern "C" __global__ void weight_gradient(T* partials, const T* source, const T* cotangent, const Plan plan,
                                           const Windows windows, i64 parts, Divisor depth, Divisor height,
                                           Divisor width) {
    i64 rest = thread_index();
    auto split = [&](i64 length) {
        i64 place = rest % length;
        rest /= length;
        return place;
    };
    i64 own = split(plan.others), channel = split(plan.sources), group = split(plan.groups);
    i32 w = i32(split(windows.along[2].kernel)), h = i32(split(windows.along[1].kernel));
    i32 d = i32(split(windows.along[0].kernel));
    i64 part = rest, pixels = plan.samples * depth.value * height.value * width.value;
    if (part >= parts) return;
    source += (group * plan.sources + channel) * plan.source.channel;
    cotangent += (group * plan.others + own) * plan.other.channel;

    T sum = 0;
    for (i64 pixel = part; pixel < pixels; pixel += parts) {
        i64 sample = pixel;
        i32 x = i32(width.split(sample)), y = i32(height.split(sample)), z = i32(depth.split(sample));
        i32 plane = windows.along[0].source(z, d), row = windows.along[1].source(y, h);
        i32 column = windows.along[2].source(x, w);
        if ((plane | row | column) < 0) continue;
        sum += source[plan.source.of(sample, plane, row, column)] * cotangent[plan.other.of(sample, z, y, x)];
    }
    i64 tap = (i64(d) * windows.along[1].kernel + h) * windows.along[2].kernel + w;
    partials[(((part * plan.groups + group) * windows.taps() + tap) * plan.sources + channel) * plan.others + own] =
        sum;
}
