// Along one axis, tap t of output j reads the input at j·stride − padding + t·dilation. Sides are below 2²⁹.
struct Window {
    i32 input, output, kernel, stride, padding, dilation;

    // The input that a tap of an output reads, or −1 in the padding.
    __device__ i32 source(i32 place, i32 tap) const {
        i32 cell = place * stride - padding + tap * dilation;
        return u32(cell) < u32(input) ? cell : -1;
    }

    // The output whose tap reads this input, or −1 if there is none.
    __device__ i32 reader(i32 cell, i32 tap) const {
        i32 distance = cell + padding - tap * dilation, place = stride == 1 ? distance : distance / stride;
        return distance >= 0 && place * stride == distance && place < output ? place : -1;
    }
};

// An element of a dense batch of volumes × depth × height × width × lanes.
struct Cell {
    i64 volume, lane;
    i32 at[3];

    __device__ Cell(i64 index, const Divisor& depth, const Divisor& height, const Divisor& width,
                    const Divisor& lanes) {
        lane = lanes.split(index);
        at[2] = i32(width.split(index));
        at[1] = i32(height.split(index));
        at[0] = i32(depth.split(index));
        volume = index;
    }
};

struct Windows {
    Window along[3];

    __device__ i64 taps() const { return i64(along[0].kernel) * along[1].kernel * along[2].kernel; }

    // Calls `visit(tap, plane, row, column)`, in the taps' row-major order, with each input that an output reads, or
    // else with each output that reads an input.
    template <class Visit>
    __device__ void for_each(const Cell& cell, bool is_input, Visit visit) const {
        auto partner = [&](int axis, i32 tap) {
            return is_input ? along[axis].reader(cell.at[axis], tap) : along[axis].source(cell.at[axis], tap);
        };
        for (i32 d = 0; d < along[0].kernel; ++d) {
            i32 plane = partner(0, d);
            for (i32 h = 0; plane >= 0 && h < along[1].kernel; ++h) {
                i32 row = partner(1, h);
                for (i32 w = 0; row >= 0 && w < along[2].kernel; ++w) {
                    i32 column = partner(2, w);
                    if (column >= 0) visit((i64(d) * along[1].kernel + h) * along[2].kernel + w, plane, row, column);
                }
            }
        }
    }
};
