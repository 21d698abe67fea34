// One thread for each element of the taken rows.
extern "C" __global__ void take_rows(T* taken, const T* features, const i64* indices, Divisor width,
                                     Divisor slots_per_cloud, i64 size, i64 count) {
    i64 element = thread_index(), slot = element;
    if (element >= count) return;
    i64 channel = width.split(slot), row = indices[slot], cloud = slot;
    slots_per_cloud.split(cloud);
    taken[element] = row < 0 ? T(0) : features[(cloud * size + row) * width.value + channel];
}

// One thread for each element of `values`. `sums` starts at 0 and has `places` rows for each cloud. A row's sum lies at
// its first place among the `sorted` indices or, if those are null, at its own.
extern "C" __global__ void sum_rows(f64* sums, const T* values, const i64* indices, const i64* sorted, Divisor width,
                                    Divisor slots_per_cloud, i64 places, i64 count) {
    i64 element = thread_index(), slot = element;
    if (element >= count) return;
    i64 channel = width.split(slot), row = indices[slot], cloud = slot;
    if (row < 0) return;
    slots_per_cloud.split(cloud);
    i64 place = sorted ? 0 : row;
    for (i64 end = places; sorted && place < end;) {
        i64 middle = (place + end) / 2;
        if (sorted[cloud * places + middle] < row) {
            place = middle + 1;
        } else {
            end = middle;
        }
    }
    atomicAdd(sums + (cloud * places + place) * width.value + channel, f64(values[element]));
}

// One thread for each element of `sums`.
extern "C" __global__ void add_sums(T* total, const f64* sums, const i64* sorted, Divisor width, Divisor places,
                                    i64 size, i64 count) {
    i64 element = thread_index(), slot = element;
    if (element >= count) return;
    i64 channel = width.split(slot), cloud = slot, place = places.split(cloud), row = sorted ? sorted[slot] : place;
    if (row < 0 || (sorted && place > 0 && sorted[slot - 1] == row)) return;
    i64 feature = (cloud * size + row) * width.value + channel;
    total[feature] = T(total[feature] + sums[element]);
}
