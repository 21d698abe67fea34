// Batch, group and instance norm. One kernel takes sums by cell, and a second works out each cell's line from them.

// The input is blocks × rows × columns, and a cell is one column of one block. Its channel is its number modulo
// `channels`. A set, which shares its moments, is `size` neighbouring cells, or with a size of 0 all cells of a
// channel.
struct Cells {
    i64 blocks, rows, columns, channels, size;
    // Each cell is summed in this many parts.
    i64 parts;

    __device__ i64 count() const { return blocks * columns; }
    __device__ i64 set_of(i64 cell) const { return size ? cell / size : cell % channels; }
    __device__ i64 members() const { return size ? size : count() / channels; }
    __device__ i64 member(i64 set, i64 index) const { return size ? set * size + index : set + index * channels; }
    __device__ i64 start_of(i64 cell) const { return cell / columns * rows * columns + cell % columns; }

    // The block's sum of `term(cell, sums)` over all parts of a set.
    template <class Term>
    __device__ Pair total(const Pair* partials, i64 set, Term term) const {
        Pair sum{0, 0};
        for (i64 index = threadIdx.x; index < members() * parts; index += blockDim.x) {
            i64 cell = member(set, index / parts);
            Pair own = term(cell, partials[cell * parts + index % parts]);
            sum.first += own.first, sum.second += own.second;
        }
        return {block_sum(sum.first), block_sum(sum.second)};
    }

    // Gives each cell of a set a column of `lines`, which has a row for each coefficient.
    template <class Make>
    __device__ void write_lines(T* lines, i64 set, Make make) const {
        for (i64 index = threadIdx.x; index < members(); index += blockDim.x) {
            i64 cell = member(set, index);
            CentredLine line = make(cell);
            lines[cell] = line.centre, lines[count() + cell] = line.slope, lines[2 * count() + cell] = line.constant;
        }
    }
};

// Σ c and Σ c² for c = x − origin, where the origin is a set's first element. With `dy`, they are Σ dy·c and Σ dy for
// c = x − mean. A warp takes one part of `across` neighbouring cells, so it reads whole rows.
extern "C" __global__ void sum_cells(Pair* partials, const Stored* x, const Stored* dy, const Moments* moments, const Cells cells,
                                     i32 across) {
    i64 warp = thread_index() / WARP, tiles = (cells.columns + across - 1) / across;
    i32 lane = threadIdx.x % WARP, down = WARP / across;
    i64 column = warp % tiles * across + lane % across, part = warp / tiles % cells.parts,
        block = warp / tiles / cells.parts;
    i64 cell = block * cells.columns + column;
    bool exists = block < cells.blocks && column < cells.columns;
    Pair sum{0, 0};
    if (exists) {
        i64 set = cells.set_of(cell), start = cells.start_of(cell);
        f64 origin = dy ? moments[set].mean : f64(x[cells.start_of(cells.member(set, 0))]);
#pragma unroll 4
        for (i64 row = part * down + lane / across; row < cells.rows; row += cells.parts * down) {
            i64 index = start + row * cells.columns;
            f64 centred = x[index] - origin, factor = dy ? f64(dy[index]) : centred;
            sum.first += dy ? factor * centred : centred;
            sum.second += dy ? factor : centred * centred;
        }
    }
    for (i32 bit = across; bit < WARP; bit *= 2) {
        sum.first += __shfl_xor_sync(ALL_LANES, sum.first, bit);
        sum.second += __shfl_xor_sync(ALL_LANES, sum.second, bit);
    }
    if (exists && lane < across) partials[cell * cells.parts + part] = sum;
}

// One block for each set. It measures the moments, unless they are given.
extern "C" __global__ void forward_lines(T* lines, Moments* measured, const Moments* given, const Pair* partials,
                                         const Stored* x, const T* weight, const T* bias, const Cells cells, f64 epsilon) {
    i64 set = blockIdx.x;
    Moments own;
    if (given) {
        own = given[set];
    } else {
        Pair sum = cells.total(partials, set, [](i64, Pair part) { return part; });
        own = Moments::of(sum.first, sum.second, x[cells.start_of(cells.member(set, 0))],
                          f64(cells.members() * cells.rows));
        if (threadIdx.x == 0) measured[set] = own;
    }
    cells.write_lines(lines, set, [&](i64 cell) {
        i64 channel = cell % cells.channels;
        return CentredLine::of(own.mean, own.scale(epsilon) * (weight ? weight[channel] : T(1)),
                               bias ? bias[channel] : T(0));
    });
}

// One block for each set. A fourth row holds the factor of dy. Without `partials` the moments are constants.
extern "C" __global__ void backward_lines(T* lines, const Moments* moments, const Pair* partials, const T* weight,
                                          const Cells cells, f64 epsilon) {
    i64 set = blockIdx.x;
    f64 mean = moments[set].mean, scale = moments[set].scale(epsilon);
    auto weight_of = [&](i64 cell) { return weight ? f64(weight[cell % cells.channels]) : 1.0; };
    Pair sum{0, 0};
    if (partials) {
        sum = cells.total(partials, set, [&](i64 cell, Pair part) {
            return Pair{part.first * weight_of(cell), part.second * weight_of(cell)};
        });
    }
    cells.write_lines(lines, set, [&](i64 cell) {
        lines[3 * cells.count() + cell] = T(scale * weight_of(cell));
        return CentredLine::of_gradient(mean, scale, sum.first, sum.second, f64(cells.members() * cells.rows));
    });
}

// One block for each channel: Σ dy·x̂ and Σ dy.
extern "C" __global__ void param_gradients(Pair* gradients, const Moments* moments, const Pair* partials,
                                           const Cells cells, f64 epsilon) {
    Cells by_channel = cells;
    by_channel.size = 0;
    Pair sum = by_channel.total(partials, blockIdx.x, [&](i64 cell, Pair part) {
        return Pair{part.first * moments[cells.set_of(cell)].scale(epsilon), part.second};
    });
    if (threadIdx.x == 0) gradients[blockIdx.x] = sum;
}

// Moves each channel's running statistics towards the average of its moments over the samples, unless any would not be
// finite. It runs as one block, so that all channels agree on that without the host.
extern "C" __global__ void track(Stored* means, Stored* variances, i64* taken, const Moments* old, const Moments* seen,
                                 i64 samples, i64 channels, f64 kept, f64 mean_share, f64 variance_share) {
    bool are_finite = true;
    for (i64 channel = threadIdx.x; channel < channels; channel += blockDim.x) {
        Moments sum{0, 0};
        for (i64 index = channel; index < samples * channels; index += channels) {
            sum.mean += seen[index].mean, sum.variance += seen[index].variance;
        }
        T mean = T(old[channel].mean * kept + sum.mean / samples * mean_share);
        T variance = T(old[channel].variance * kept + sum.variance / samples * variance_share);
        means[channel] = mean, variances[channel] = variance;
        are_finite &= is_finite(mean) && is_finite(variance);
    }
    bool is_taken = __syncthreads_and(are_finite);
    if (threadIdx.x == 0) *taken = is_taken;
    for (i64 channel = threadIdx.x; !is_taken && channel < channels; channel += blockDim.x) {
        means[channel] = T(old[channel].mean), variances[channel] = T(old[channel].variance);
    }
}
