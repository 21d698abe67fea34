// The matrix of patches, which is never stored. It has a line for each pixel, and one across for each tap and channel.
// An element lies in the source at the sum of its two lines' offsets, unless the sum of their places is in the padding.

// No place that is added to this comes back inside.
constexpr i32 OUTSIDE = -(1 << 30);

struct Line {
    // Where it starts in the source, and in the other batch or the weight.
    i64 source, other;
    i32 at[3];

    __device__ bool exists() const { return at[0] != OUTSIDE; }
};

// How pixels and taps advance along one axis.
//
// The inputs of a strided convolution fall into phases by their remainder, and only some taps reach each phase. So a
// transposed convolution is a plain one for each phase, and multiplies no inserted zeros.
struct Course {
    i32 pixels, side, first_place, place_step, first_source, source_step;
    i32 taps, kernel, first_tap, tap_step, tap_shift;
};

__device__ inline i32 phases_of(const Window& window, bool is_transposed) {
    return is_transposed ? smaller(window.stride, window.input) : 1;
}

__device__ inline Course course_of(const Window& window, bool is_transposed, i32 phase) {
    const auto [input, output, kernel, stride, padding, dilation] = window;
    if (!is_transposed) return {output, output, 0, 1, -padding, stride, kernel, kernel, 0, 1, dilation};
    i32 common = stride;
    for (i32 rest = dilation; rest != 0;) {
        i32 remainder = common % rest;
        common = rest;
        rest = remainder;
    }
    i32 tap_step = stride / common, first = 0;
    while (first < kernel && (phase + padding - first * dilation) % stride != 0) ++first;
    i32 pixels = (input + stride - 1) / stride, taps = (kernel - first + tap_step - 1) / tap_step;
    i32 first_source = (phase + padding - first * dilation) / stride;
    return {pixels, input, phase, stride, first_source, 1, taps, kernel, first, tap_step, -dilation / common};
}

struct Patches {
    const Plan& plan;
    const Course* courses;
    i64 group;

    __device__ i64 pixel_count() const {
        return plan.samples * courses[0].pixels * courses[1].pixels * courses[2].pixels;
    }
    __device__ i64 tap_count() const { return plan.sources * courses[0].taps * courses[1].taps * courses[2].taps; }

    __device__ Line pixel(i64 index) const {
        if (index >= pixel_count()) return {0, 0, {OUTSIDE, 0, 0}};
        Line line{0, group * plan.others * plan.other.channel, {}};
        bool exists = true;
#pragma unroll
        for (int axis = 2; axis >= 0; --axis) {
            const Course& course = courses[axis];
            i32 step = i32(index % course.pixels), place = course.first_place + step * course.place_step;
            index /= course.pixels;
            exists &= place < course.side;
            line.at[axis] = course.first_source + step * course.source_step;
            line.source += line.at[axis] * plan.source.along[axis];
            line.other += place * plan.other.along[axis];
        }
        line.source += index * plan.source.sample;
        line.other += index * plan.other.sample;
        if (!exists) line.at[0] = OUTSIDE;
        return line;
    }

    // The channel varies fastest.
    __device__ Line tap(i64 index) const {
        if (index >= tap_count()) return {0, 0, {OUTSIDE, 0, 0}};
        i64 channel = index % plan.sources, pitch = plan.sources * plan.others;
        index /= plan.sources;
        Line line{(group * plan.sources + channel) * plan.source.channel, channel * plan.others, {}};
#pragma unroll
        for (int axis = 2; axis >= 0; --axis) {
            const Course& course = courses[axis];
            i32 step = i32(index % course.taps);
            index /= course.taps;
            line.at[axis] = step * course.tap_shift;
            line.source += line.at[axis] * plan.source.along[axis];
            line.other += (course.first_tap + step * course.tap_step) * pitch;
            pitch *= course.kernel;
        }
        line.other += group * pitch;
        return line;
    }
};
