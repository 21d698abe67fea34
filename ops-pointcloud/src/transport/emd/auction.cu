// The auction of `auction.rs`, with one block for each pair. In a round each warp bids for one waiting source. Prices
// only rise, so bids at different sinks do not spoil each other. Of those at one sink the first is taken.
//
// The lots of all pairs are interleaved, in the shape [capacity, B], so that the host can append room for more.

constexpr int MOST_WARPS = 16;

// The units of a cloud's points, from weights that sum to 1.
template <class Store>
__device__ inline void cut_into_units(const f64* weights, int length, u64 count, u64 total, Store store) {
    f64 least = infinity<f64>(), most = 0;
    for (int index = threadIdx.x; index < length; index += blockDim.x) {
        if (weights[index] > 0) least = min(least, weights[index]), most = max(most, weights[index]);
    }
    least = block_min(least);
    most = block_max(most);
    auto units = [&](int index) {
        if (!(weights[index] > 0)) return u64(0);
        // The lightest point keeps a unit, since it may be far enough away to matter.
        return least == most ? total / count : max(u64(weights[index] * total), u64(1));
    };
    u64 sum = 0;
    int heaviest = NO_POINT;
    for (int index = threadIdx.x; index < length; index += blockDim.x) {
        sum += units(index);
        if (weights[index] == most) heaviest = min(heaviest, index);
    }
    sum = block_sum(sum);
    heaviest = block_min(heaviest);
    // The heaviest point takes up what rounding has left over.
    for (int index = threadIdx.x; index < length; index += blockDim.x)
        store(index, units(index) + (index == heaviest ? total - sum : 0));
}

__device__ inline u64 count_positive(const f64* weights, int length) {
    u64 count = 0;
    for (int index = threadIdx.x; index < length; index += blockDim.x) count += weights[index] > 0;
    return block_sum(count);
}

// Everything is 0 before.
extern "C" __global__ void __launch_bounds__(512, 1)
    open_auction(const T* x, const T* y, const i64* lengths, Space space, Source* sources, Sink* sinks, f64* prices,
                 Counters* all_counters, const f64* weights, int side, u64 most_units) {
    i64 pair = blockIdx.x;
    Cloud from(x, y, lengths, space, pair, side), to(x, y, lengths, space, pair, 1 - side);
    const f64* supplies = weights + (2 * pair + side) * space.largest_size();
    const f64* capacities = weights + (2 * pair + 1 - side) * space.largest_size();
    u64 source_count = count_positive(supplies, from.length), sink_count = count_positive(capacities, to.length);
    u64 total = most_units - most_units % (source_count * sink_count);
    if (threadIdx.x == 0) all_counters[pair].total = total;
    sources += from.first_row;
    cut_into_units(supplies, from.length, source_count, total, [&](int index, u64 units) {
        sources[index].excess = units;
        sources[index].threshold = -infinity<f64>();
        if (units > 0) sources[atomicAdd(&all_counters[pair].end_waiting, 1ULL)].queued = index;
    });
    cut_into_units(capacities, to.length, sink_count, total, [&](int index, u64 units) {
        sinks[to.first_row + index].room = units;
        sinks[to.first_row + index].first_lot = NONE;
        prices[to.first_row + index] = units > 0 ? 0 : infinity<f64>();
    });
}

// One pair's lots and what they move between. A thread may change a sink only while no other does.
struct Books {
    Source* sources;
    Sink* sinks;
    Lot* lots;
    Counters* counters;
    u32 source_count;

    __device__ Lot& lot(u32 place) const { return lots[i64(place) * gridDim.x]; }
    __device__ f64 bid_of(u32 place) const { return sources[lot(place).source].level - lot(place).cost; }
    __device__ void enqueue(u32 source) const {
        sources[atomicAdd(&counters->end_waiting, 1ULL) % source_count].queued = source;
    }

    // Puts all of a source's excess at the sink of its offer.
    __device__ void bid(u32 index, Offer offer, f64 epsilon, f64 range) const {
        Source& source = sources[index];
        Sink& sink = sinks[offer.sink];
        u32 place = sink.first_lot;
        while (place != NONE && lot(place).source != index) place = lot(place).next;
        // The level holds for all of a source's lots, and to those at other sinks this one is the rival.
        f64 rival = source.lot_count > (place != NONE) ? offer.best : min(offer.second, offer.best + range);
        source.level = max(source.level, rival + epsilon);
        if (place == NONE) {
            u32 top = atomicAdd(&counters->used_lots, 1ULL);
            Lot& fresh = lot(place = lot(top).stacked ^ top);
            fresh.cost = offer.cost, fresh.source = index, fresh.sink = offer.sink, fresh.next = sink.first_lot;
            sink.first_lot = place;
            ++source.lot_count;
        }
        lot(place).mass += source.excess;
        sink.room -= source.excess;
        source.excess = 0;
    }

    // Returns mass from the lot that `link` leads to. It says whether that was all, so that the link has moved on.
    __device__ bool send_back(Sink& sink, u32* link, u64 mass) const {
        u32 place = *link, source = lot(place).source;
        if (atomicAdd(&sources[source].excess, mass) == 0) enqueue(source);
        sink.room += mass;
        if ((lot(place).mass -= mass) > 0) return false;
        atomicSub(&sources[source].lot_count, 1u);
        *link = lot(place).next;
        u32 top = atomicAdd(&counters->used_lots, -1ULL) - 1;
        lot(top).stacked = place ^ top;
        return true;
    }

    // Sends back what a sink has too much, and sets its price if it is full.
    __device__ void settle(Sink& sink, f64& price) const {
        while (sink.room <= 0) {
            u32* lowest = &sink.first_lot;
            f64 lowest_bid = infinity<f64>();
            for (u32* link = lowest; *link != NONE; link = &lot(*link).next) {
                f64 bid = bid_of(*link);
                if (bid <= lowest_bid) lowest = link, lowest_bid = bid;
            }
            if (sink.room == 0) {
                price = max(price, lowest_bid);
                return;
            }
            send_back(sink, lowest, min(u64(-sink.room), lot(*lowest).mass));
        }
    }
};

// Starts a phase or goes on with it, until all mass is placed, the lots run short or `rounds` are over. One in which
// a shortlist is renewed counts as `scan_rounds` more. Each row of `epsilons` holds ε and the range of costs.
extern "C" __global__ void __launch_bounds__(MOST_WARPS* WARP, 1)
    run_phase(const T* x, const T* y, const i64* lengths, Space space, Source* sources, Sink* sinks, f64* prices,
              Counters* all_counters, Lot* lots, const f64* epsilons, int side, bool starts, u32 capacity, int rounds,
              int scan_rounds) {
    __shared__ Counters counters;
    __shared__ u32 wanted[MOST_WARPS];
    i64 pair = blockIdx.x;
    f64 epsilon = epsilons[2 * pair], range = epsilons[2 * pair + 1];
    if (epsilon == 0) return;
    Market market(x, y, lengths, space, pair, side, prices);
    Books books = {sources + market.from.first_row, sinks + market.to.first_row, lots + pair, &counters,
                   u32(market.from.length)};
    prices += market.to.first_row;
    if (threadIdx.x == 0) {
        counters.end_waiting = all_counters[pair].end_waiting;
        counters.used_lots = all_counters[pair].used_lots;
    }
    for (u32 index = threadIdx.x; starts && index < books.source_count; index += blockDim.x)
        books.sources[index].level += epsilon;
    __syncthreads();
    for (u32 index = threadIdx.x; starts && index < market.to.length; index += blockDim.x) {
        Sink& sink = books.sinks[index];
        for (u32* link = &sink.first_lot; *link != NONE;) {
            bool has_left = books.bid_of(*link) < prices[index] && books.send_back(sink, link, books.lot(*link).mass);
            if (!has_left) link = &books.lot(*link).next;
        }
    }

    u64 first_waiting = all_counters[pair].first_waiting;
    u32 warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    for (;; --rounds) {
        __syncthreads();
        u32 bidders = min(counters.end_waiting - first_waiting, u64(warps)), source = NONE;
        if (bidders == 0 || rounds <= 0 || counters.used_lots + bidders > capacity) break;
        Offer offer = {};
        if (warp < bidders) {
            source = books.sources[(first_waiting + warp) % books.source_count].queued;
            offer = market.offer(source, books.sources[source], epsilon / 2);
        }
        bool bids = warp < bidders && threadIdx.x % WARP == 0;
        if (bids) wanted[warp] = offer.sink;
        first_waiting += bidders;
        if (__syncthreads_or(offer.was_renewed)) rounds -= scan_rounds;
        bool wins = bids;
        for (u32 earlier = 0; wins && earlier < warp; ++earlier) wins = wanted[earlier] != offer.sink;
        if (wins) books.bid(source, offer, epsilon, range);
        if (bids && !wins) books.enqueue(source);
        __syncthreads();
        if (wins) books.settle(books.sinks[offer.sink], prices[offer.sink]);
    }
    if (threadIdx.x > 0) return;
    all_counters[pair].first_waiting = first_waiting;
    all_counters[pair].end_waiting = counters.end_waiting;
    all_counters[pair].used_lots = counters.used_lots;
}
