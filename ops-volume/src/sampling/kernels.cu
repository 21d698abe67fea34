// The formulas are those of `taps.rs`. Taps are found again where they are used, since arrays of them would leave the registers.

struct Plan {
    i64 depth, height, width, planes, rows, columns, channels, rank, taps, clips, reflects, aligns_corners, is_grid;

    __device__ i64 voxels() const { return planes * rows * columns; }

    // Where a field has the component of an axis.
    __device__ i64 entry(i64 sample, i64 voxel, int axis) const {
        return (sample * rank + (is_grid ? 2 - axis : axis + rank - 3)) * voxels() + voxel;
    }
};

// A place in voxels, and its derivative by the field's value.
struct Place {
    T at, slope;
};

// The cell is negative outside the image.
struct Tap {
    i64 cell;
    T weight, slope;
};

__device__ inline Place limit(Place place, T last) { return {smaller(larger(place.at, T(-4)), last + 4), place.slope}; }

__device__ inline Place pad(const Plan& plan, Place place, T last) {
    if (!plan.clips) return limit(place, last);
    if (plan.reflects && last > 0) {
        T margin = plan.aligns_corners ? T(0) : T(0.5), span = last + 2 * margin, from_mirror = place.at + margin;
        T flips = floor(fabs(from_mirror) / span), rest = fabs(from_mirror) - flips * span;
        T slope = from_mirror < 0 ? -place.slope : place.slope;
        place = floor(flips / 2) == flips / 2 ? Place{rest - margin, slope} : Place{span - rest - margin, -slope};
    }
    return place.at <= 0 ? Place{0, 0} : place.at >= last ? Place{last, 0} : place;
}

// One axis of one voxel of the output.
struct Axis {
    Place place;
    T last;
    int taps;

    __device__ Axis(const Plan& plan, const View<const T>& field, i64 sample, i64 voxel, int axis, i64 length, i64 index)
        : place{0, 0}, last(T(length - 1)), taps(1) {
        if (axis + plan.rank < 3) return;
        T value = field[plan.entry(sample, voxel, axis)], span = T(length - plan.aligns_corners);
        place = plan.is_grid ? Place{((value + 1) * span - T(1 - plan.aligns_corners)) / 2, span / 2} : Place{value + T(index), 1};
        taps = int(plan.taps);
        if (taps < 4) place = pad(plan, place, last);
        else if (!plan.reflects) place = limit(place, last);
    }

    __device__ i64 cell(T at) const { return at >= 0 && at <= last ? i64(at) : -1; }

    __device__ Tap tap(const Plan& plan, int index) const {
        if (taps == 1) return {cell(rint(place.at)), is_nan(place.at) ? place.at : T(1), 0};
        T low = floor(place.at);
        if (taps == 2) return index ? Tap{cell(low + 1), place.at - low, place.slope} : Tap{cell(low), low + 1 - place.at, -place.slope};
        const T A = T(-0.75);
        bool is_near = index == 1 || index == 2;
        T a = is_near ? T(1) : -4 * A, b = is_near ? T(0) : 8 * A, c = is_near ? -(A + 3) : -5 * A, d = is_near ? A + 2 : A;
        T t = fabs(place.at - low - T(index - 1)), slope = index < 2 ? place.slope : -place.slope;
        return {cell(pad(plan, {low + T(index - 1), 0}, last).at), ((d * t + c) * t + b) * t + a, slope * ((3 * d * t + 2 * c) * t + b)};
    }
};

// Calls `visit` with each voxel's offset, which is negative outside the image, and its three taps.
template <class Visit>
__device__ inline void for_each_tap(const Plan& plan, const View<const T>& field, i64 sample, i64 voxel, Visit visit) {
    i64 row = voxel / plan.columns;
    Axis x(plan, field, sample, voxel, 0, plan.depth, row / plan.rows), y(plan, field, sample, voxel, 1, plan.height, row % plan.rows);
    Axis z(plan, field, sample, voxel, 2, plan.width, voxel % plan.columns);
#pragma unroll 1
    for (int i = 0; i < x.taps; ++i) {
        Tap a = x.tap(plan, i);
#pragma unroll 1
        for (int j = 0; j < y.taps; ++j) {
            Tap b = y.tap(plan, j);
#pragma unroll 1
            for (int k = 0; k < z.taps; ++k) {
                Tap c = z.tap(plan, k);
                visit((a.cell | b.cell | c.cell) < 0 ? i64(-1) : (a.cell * plan.height + b.cell) * plan.width + c.cell, a, b, c);
            }
        }
    }
}

// One thread for each element of the output.
extern "C" __global__ void forward(T* y, const T* x, View<const T> field, Plan plan, i64 count) {
    i64 element = thread_index();
    if (element >= count) return;
    i64 image = element / plan.voxels();
    x += image * plan.depth * plan.height * plan.width;
    T sum = 0;
    for_each_tap(plan, field, image / plan.channels, element % plan.voxels(), [&](i64 offset, Tap a, Tap b, Tap c) {
        sum += a.weight * b.weight * c.weight * (offset < 0 ? T(0) : x[offset]);
    });
    y[element] = sum;
}

// One thread for each voxel of the output. `dx` starts at 0. A gradient that is not wanted is null, and so is `x` with `by_field`.
extern "C" __global__ void backward(T* dx, T* by_field, const T* x, View<const T> field, View<const T> dy, Plan plan, i64 count) {
    i64 element = thread_index();
    if (element >= count) return;
    i64 sample = element / plan.voxels(), voxel = element % plan.voxels(), size = plan.depth * plan.height * plan.width;
    T along_x = 0, along_y = 0, along_z = 0;
    for_each_tap(plan, field, sample, voxel, [&](i64 offset, Tap a, Tap b, Tap c) {
        T product = 0;
#pragma unroll 1
        for (i64 image = sample * plan.channels; offset >= 0 && image < (sample + 1) * plan.channels; ++image) {
            T cotangent = dy[image * plan.voxels() + voxel];
            if (dx) atomicAdd(dx + image * size + offset, cotangent * a.weight * b.weight * c.weight);
            if (x) product += cotangent * x[image * size + offset];
        }
        along_x += product * a.slope * b.weight * c.weight;
        along_y += product * a.weight * b.slope * c.weight;
        along_z += product * a.weight * b.weight * c.slope;
    });
    if (!by_field) return;
    if (plan.rank == 3) by_field[plan.entry(sample, voxel, 0)] = along_x;
    by_field[plan.entry(sample, voxel, 1)] = along_y;
    by_field[plan.entry(sample, voxel, 2)] = along_z;
}
