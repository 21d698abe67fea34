// The CPU's mask: each run of LANES Philox blocks decides four runs of LANES elements.
constexpr int LANES = 64, RUN = 4 * LANES;

struct Drops {
    RandomStream random;
    u32 threshold;
    T scale;

    __device__ T factor(u32 word) const { return word >= threshold ? scale : T(0); }

    __device__ T factor_at(i64 index) const {
        Pack<u32> words = random.block(index / RUN * LANES + index % LANES);
        i32 row = i32(index / LANES % 4);
        return factor(row == 0 ? words.at[0] : row == 1 ? words.at[1] : row == 2 ? words.at[2] : words.at[3]);
    }
};
