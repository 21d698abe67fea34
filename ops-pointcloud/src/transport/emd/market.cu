// The state of an auction, and the search for a source's cheapest sinks. The terms are those of `auction.rs`. The
// sources are the clouds of `side`.

constexpr u32 NONE = 0xffffffffu;

struct Source {
    u64 excess;
    f64 level;
    // No sink that is missing from the shortlist has a lower value.
    f64 threshold;
    u32 lot_count;
    // One place of the ring of waiting sources, which has nothing to do with this source.
    u32 queued;
    // Each lane remembers the two cheapest of the sinks that it scans.
    u32 shortlist[2][WARP];
};

struct Sink {
    i64 room;
    u32 first_lot;
};

// A lot without mass is unused.
struct Lot {
    u64 mass;
    f64 cost;
    u32 source, sink, next;
    // One place k of the stack of unused lots. It holds the lot's number xor k, so that zeros make a full stack.
    u32 stacked;
};

struct Counters {
    // The units of mass, and the ends of the ring, which only grow.
    u64 total, first_waiting, end_waiting;
    u64 used_lots;
};

static_assert(sizeof(Source) == 36 * 8 && sizeof(Sink) == 2 * 8 && sizeof(Lot) == 4 * 8 && sizeof(Counters) == 4 * 8);

// A good sink for a source. No sink's value is below `best`, and no other's below `second`.
struct Offer {
    u32 sink;
    f64 cost, best, second;
    bool was_renewed;
};

struct Market {
    Space space;
    Cloud from, to;
    const f64* prices;

    __device__ Market(const T* x, const T* y, const i64* lengths, Space space, i64 pair, int side,
                      const f64* all_prices)
        : space(space),
          from(x, y, lengths, space, pair, side),
          to(x, y, lengths, space, pair, 1 - side),
          prices(all_prices + to.first_row) {}

    __device__ f64 cost(Point<f64> source, u32 sink) const {
        return sink == NONE ? infinity<f64>() : space.finish(space.sum(source, to.point<f64>(sink)));
    }

    __device__ f64 value(f64 cost, u32 sink) const { return sink == NONE ? cost : cost + prices[sink]; }

    // A whole warp scans all sinks.
    __device__ void renew(Point<f64> point, Source& source) const {
        u32 lane = threadIdx.x % WARP, first = NONE, second = NONE;
        f64 least = infinity<f64>(), next = least, third = least;
        for (u32 sink = lane; sink < to.length; sink += WARP) {
            f64 seen = value(cost(point, sink), sink);
            if (seen >= third) continue;
            third = max(next, seen);
            if (seen < next) second = seen < least ? first : sink, next = max(least, seen);
            if (seen < least) first = sink, least = seen;
        }
        source.shortlist[0][lane] = first;
        source.shortlist[1][lane] = second;
        third = warp_min(third);
        __syncwarp();
        if (lane == 0) source.threshold = third;
        __syncwarp();
    }

    // A whole warp finds an offer within `slack` of the best. The shortlist is renewed only if it has none.
    __device__ Offer offer(u32 index, Source& source, f64 slack) const {
        Point<f64> point = from.point<f64>(index);
        u32 lane = threadIdx.x % WARP;
        for (bool was_renewed = false;; was_renewed = true) {
            u32 a = source.shortlist[0][lane], b = source.shortlist[1][lane];
            f64 a_cost = cost(point, a), b_cost = cost(point, b), threshold = source.threshold;
            f64 a_value = value(a_cost, a), b_value = value(b_cost, b), own = min(a_value, b_value),
                best = warp_min(own);
            if (was_renewed || best <= threshold + slack) {
                u32 owner = __ffs(__ballot_sync(ALL_LANES, own == best)) - 1;
                f64 second = warp_min(lane == owner ? max(a_value, b_value) : own);
                return {__shfl_sync(ALL_LANES, a_value <= b_value ? a : b, owner),
                        __shfl_sync(ALL_LANES, a_value <= b_value ? a_cost : b_cost, owner), min(best, threshold),
                        min(second, threshold), was_renewed};
            }
            renew(point, source);
        }
    }
};

// One warp for each source, over the whole device: sets its level to its best value over all sinks. `epsilons` has a
// row of two for each pair, whose first is 0 if the pair is at rest.
extern "C" __global__ void set_levels(const T* x, const T* y, const i64* lengths, Space space, Source* sources,
                                      const f64* prices, const f64* epsilons, int side, i64 rows) {
    i64 row = space.thread() / WARP, pair = row / space.size(side);
    if (row >= rows || epsilons[2 * pair] == 0) return;
    Market market(x, y, lengths, space, pair, side, prices);
    u32 index = row % space.size(side);
    if (index >= market.from.length) return;
    f64 best = market.offer(index, sources[row], 0).best;
    if (threadIdx.x % WARP == 0) sources[row].level = best;
}

// One block for each pair. Sinks without capacity keep their infinite price, and all shortlists become void.
extern "C" __global__ void __launch_bounds__(512, 1)
    clear_prices(const T* x, const T* y, const i64* lengths, Space space, Source* sources, f64* prices,
                 const f64* restarts, int side) {
    if (restarts[blockIdx.x] == 0) return;
    Market market(x, y, lengths, space, blockIdx.x, side, prices);
    for (int index = threadIdx.x; index < market.from.length; index += blockDim.x)
        sources[market.from.first_row + index].threshold = -infinity<f64>();
    for (int index = threadIdx.x; index < market.to.length; index += blockDim.x) {
        if (is_finite(market.prices[index])) prices[market.to.first_row + index] = 0;
    }
}
