// The inputs from `start` to `end` that one output sums, with the weight of the first and that of each of the others.
struct Blend {
    i32 start, end;
    f64 weights[2];
};
