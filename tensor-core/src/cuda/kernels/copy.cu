// What is done with each element that arrives: it replaces the old one, or `factor` times it is added.
struct Update {
    T factor;
    alignas(8) u64 adds;

    __device__ T operator()(const Stored& old, T value) const { return adds ? plus(T(old), times(factor, value)) : value; }
};

extern "C" __global__ void write_elements(Stored* target, const Walk walk, bool is_packed, const Operand<T> source,
                                          i64 count, Update update) {
    i64 first = 4 * thread_index();
    if (first >= count) return;
    Pack<T> values = source.load(first, count);
    if (is_packed && first + 4 <= count) {
        Pack<Stored>& place = *reinterpret_cast<Pack<Stored>*>(target + walk(first));
        Pack<Stored> pack{};
        if (update.adds) pack = place;
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) pack.at[lane] = update(pack.at[lane], values.at[lane]);
        place = pack;
        return;
    }
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
        if (first + lane >= count) break;
        Stored& place = target[walk(first + lane)];
        place = update(place, values.at[lane]);
    }
}

// A transposition through shared memory, so that both sides are coalesced. The source runs down the rows and the
// target along the columns. Each block moves one square tile of one plane.
extern "C" __global__ void transpose(Stored* target, const Walk target_planes, i64 target_row_stride, const Stored* source,
                                     const Walk source_planes, i64 source_column_stride, i64 rows, i64 columns,
                                     Divisor tiles_down, Divisor tiles_across, Update update) {
    __shared__ T tile[WARP][WARP + 1];
    i64 plane = blockIdx.x;
    i64 left = WARP * tiles_across.split(plane), top = WARP * tiles_down.split(plane);
    source += source_planes(plane) + left * source_column_stride + top;
    target += target_planes(plane) + top * target_row_stride + left;
    int lane = threadIdx.x;
    for (int k = threadIdx.y; k < WARP; k += blockDim.y) {
        if (left + k < columns && top + lane < rows) tile[k][lane] = source[k * source_column_stride + lane];
    }
    __syncthreads();
    for (int k = threadIdx.y; k < WARP; k += blockDim.y) {
        if (top + k >= rows || left + lane >= columns) break;
        Stored& place = target[k * target_row_stride + lane];
        place = update(place, tile[lane][k]);
    }
}

extern "C" __global__ void choose(Stored* out, i64 count, const Operand<T> kept, const Operand<T> other,
                                  const Operand<bool> mask) {
    i64 first = 4 * thread_index();
    if (first >= count) return;
    Pack<T> values = kept.load(first, count), others = other.load(first, count);
    Pack<bool> flags = mask.load(first, count);
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) values.at[lane] = flags.at[lane] ? values.at[lane] : others.at[lane];
    store(out, first, count, values);
}
