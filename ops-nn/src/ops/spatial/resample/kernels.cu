// Resampling by the rule `blend(window, mode, output)`. The tables are made on the device, so nothing is uploaded.

// For each axis and place: the blend of that output, and the outputs that read that input.
struct Entry {
    i32 start, end, first_reader, reader_end;
    T weights[4];
};

// The part of an axis that a tile has.
struct Part {
    i32 first_input, first_output, outputs;
};

struct Parts {
    Part along[3];
};

extern "C" __global__ void tabulate(Entry* table, const Windows windows, const Parts parts, i32 mode, i32 longest) {
    if (thread_index() >= 3 * i64(longest)) return;
    i32 axis = i32(thread_index() / longest), place = i32(thread_index() % longest);
    Window window = axis == 0 ? windows.along[0] : axis == 1 ? windows.along[1] : windows.along[2];
    Part part = axis == 0 ? parts.along[0] : axis == 1 ? parts.along[1] : parts.along[2];
    auto blend_of = [&](i32 output) {
        Blend own = blend(window, mode, part.first_output + output);
        own.start -= part.first_input, own.end -= part.first_input;
        return own;
    };
    // The first output whose blend starts, or ends, beyond this place. All later ones do too.
    auto first_beyond = [&](i32 Blend::* edge) {
        i32 low = 0, high = part.outputs;
        while (low < high) {
            i32 middle = (low + high) / 2;
            if (blend_of(middle).*edge > place) high = middle;
            else low = middle + 1;
        }
        return low;
    };
    Blend own = blend_of(smaller(place, part.outputs - 1));
    table[thread_index()] = {own.start,
                             own.end,
                             first_beyond(&Blend::end),
                             first_beyond(&Blend::start),
                             {T(own.weights[0]), T(own.weights[1]), T(own.weights[2]), T(own.weights[3])}};
}

// The sum of `term` over the cells of the source that a place of the result takes along one axis, with their weights.
template <class Term>
__device__ inline T sum_along(const Entry* entries, i32 place, bool is_adjoint, Term term) {
    const Entry& own = entries[place];
    // Long sums are taken in blocks, since the error of a running sum grows with its length.
    constexpr i32 BLOCK_TERMS = 512;
    T total = 0, sum = 0;
    i32 end = is_adjoint ? own.reader_end : own.end;
    for (i32 source = is_adjoint ? own.first_reader : own.start; source < end; ++source) {
        const Entry& output = is_adjoint ? entries[source] : own;
        sum += output.weights[smaller((is_adjoint ? place : source) - output.start, 3)] * term(source);
        if (source % BLOCK_TERMS == 0) total += sum, sum = 0;
    }
    return total + sum;
}

// One thread for each element of the result, so the adjoint gathers too.
extern "C" __global__ void resample(Stored* y, const Stored* x, const Entry* table, i32 longest, bool is_adjoint, i64 count,
                                    Divisor depth, Divisor height, Divisor width, Divisor lanes, i64 planes, i64 rows,
                                    i64 columns) {
    if (thread_index() >= count) return;
    Cell cell(thread_index(), depth, height, width, lanes);
    y[thread_index()] = sum_along(table, cell.at[0], is_adjoint, [&](i32 plane) {
        return sum_along(table + longest, cell.at[1], is_adjoint, [&](i32 row) {
            const Stored* line = x + ((cell.volume * planes + plane) * rows + row) * columns * lanes.value + cell.lane;
            return sum_along(table + 2 * longest, cell.at[2], is_adjoint,
                             [&](i32 column) { return line[column * lanes.value]; });
        });
    });
}
