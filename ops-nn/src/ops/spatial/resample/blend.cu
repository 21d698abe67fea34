// The inputs from `start` to `end` that one output sums, with the weights of the first three and that of each of the others.
struct Blend {
    i32 start, end;
    f64 weights[4];
};
