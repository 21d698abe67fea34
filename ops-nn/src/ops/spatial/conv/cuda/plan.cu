// The strides of a batch, in elements.
struct Strides {
    i64 sample, along[3], channel;

    __device__ i64 of(i64 index, i32 plane, i32 row, i32 column) const {
        return index * sample + plane * along[0] + row * along[1] + column * along[2];
    }
};

// Windows slide over the source. The other batch is the result, or for the weight's gradient the output's cotangent.
// A weight, and its gradient, is groups × taps × sources × others.
struct Plan {
    i64 samples, groups;
    // The channels of one group in each batch.
    i64 sources, others;
    // Whether the source is a convolution's output, and the result its input.
    i64 is_transposed;
    Strides source, other;
};
