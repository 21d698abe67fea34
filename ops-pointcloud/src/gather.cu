// One thread for each element of the taken rows. Transposed, `input` holds those rows and `output` starts at 0.
extern "C" __global__ void move_rows(T* output, const T* input, const i64* indices, bool is_transposed, Divisor width,
                                     Divisor slots_per_cloud, i64 size, i64 count) {
    i64 place = thread_index(), slot = place;
    if (place >= count) return;
    i64 channel = width.split(slot), row = indices[slot], cloud = slot;
    slots_per_cloud.split(cloud);
    i64 feature = (cloud * size + row) * width.value + channel;
    if (!is_transposed) {
        output[place] = row < 0 ? T(0) : input[feature];
    } else if (row >= 0) {
        atomicAdd(output + feature, input[place]);
    }
}
