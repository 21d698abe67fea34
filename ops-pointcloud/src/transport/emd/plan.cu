// Reading a plan from the lots.

// One block for each pair, after `set_levels`. Its row of `findings` gets the fields of a `Review`, in their order.
extern "C" __global__ void __launch_bounds__(512, 1)
    review(const T* x, const T* y, const i64* lengths, Space space, f64* findings, const Source* sources,
           const f64* prices, const Counters* counters, const Lot* lots, int side, u32 capacity) {
    i64 pair = blockIdx.x;
    Market market(x, y, lengths, space, pair, side, prices);
    sources += market.from.first_row;
    f64 unit = 1.0 / counters[pair].total, cost = 0, unplaced = 0, gap = 0, widest_gap = 0, scale = 0;
    f64 longest = 0, moved = 0;
    for (int index = threadIdx.x; index < market.from.length; index += blockDim.x) {
        unplaced += sources[index].excess * unit * sources[index].level;
    }
    for (i64 place = threadIdx.x; place < capacity; place += blockDim.x) {
        const Lot& lot = lots[place * gridDim.x + pair];
        if (lot.mass == 0) continue;
        f64 value = market.value(lot.cost, lot.sink), above = value - sources[lot.source].level;
        cost += lot.mass * unit * lot.cost;
        gap += lot.mass * unit * above;
        widest_gap = max(widest_gap, above);
        scale = max(scale, value);
        longest = max(longest, lot.cost);
        if (lot.cost > 0) moved += lot.mass * unit;
    }
    f64 fields[] = {block_sum(cost),  block_sum(unplaced), block_sum(gap), block_max(widest_gap),
                    block_max(scale), block_max(longest),  block_sum(moved)};
    for (int field = 0; threadIdx.x == 0 && field < 7; ++field) findings[7 * pair + field] = fields[field];
}

// One thread for each place of `keys`, [B, capacity]. Sorting them puts a pair's lots in order, and unused ones last.
extern "C" __global__ void rank_lots(const T* x, const T* y, const i64* lengths, Space space, i64* keys,
                                     const Lot* lots, int side, i64 pairs, i64 capacity) {
    i64 place = thread_index();
    if (place >= pairs * capacity) return;
    const Lot& lot = lots[place % capacity * pairs + place / capacity];
    i64 of_x = side ? lot.sink : lot.source, of_y = side ? lot.source : lot.sink;
    keys[place] = lot.mass > 0 ? of_x << 32 | of_y : 0x7fffffffffffffffLL;
}

// One thread for each place of `order`, which sorts the keys. It writes an entry of the plan and adds its gradients.
extern "C" __global__ void write_plan(const T* x, const T* y, const i64* lengths, Space space, i64* x_indices,
                                      i64* y_indices, f64* masses, f64* x_totals, f64* y_totals, View<const i64> order,
                                      const Counters* counters, const Lot* lots, int side, i64 pairs, i64 capacity) {
    i64 place = thread_index(), pair = place / capacity;
    if (pair >= pairs) return;
    const Lot& lot = lots[order[place] * pairs + pair];
    u32 of_x = side ? lot.sink : lot.source, of_y = side ? lot.source : lot.sink;
    f64 mass = masses[place] = f64(lot.mass) / counters[pair].total;
    x_indices[place] = of_x;
    y_indices[place] = of_y;
    if (lot.mass == 0) return;
    add_slopes(space, Cloud(x, y, lengths, space, pair, 0), of_x, x_totals, Cloud(x, y, lengths, space, pair, 1), of_y,
               y_totals, mass);
}
