// Softmax along the middle axis of outer × length × inner. A team takes a line, whose later readings come from the
// cache. A null input means the output itself. The formulas are explained in `formulas.rs`.

__device__ inline i64 start_of(i64 line, i64 length, const Divisor& inner) {
    i64 lane = inner.split(line);
    return line * length * inner.value + lane;
}

extern "C" __global__ void forward(T* y, const T* x, i64 lines, i64 length, Divisor inner, i32 team_size, bool is_log) {
    Team team(team_size, lines, length);
    i64 start = start_of(team.line, length, inner), step = inner.value;
    x = (x ? x : y) + start;
    T largest = -infinity();
    team.for_each([&](i64 index) { largest = larger(largest, x[index * step]); });
    largest = team.reduce(largest, [](T a, T b) { return larger(a, b); });
    f64 lesser = 0, ties = 0;
    team.for_each([&](i64 index) {
        T shifted = x[index * step] - largest;
        if (shifted == 0) ties += 1;
        else lesser += exp(shifted);
    });
    auto add = [](f64 a, f64 b) { return a + b; };
    ties = team.reduce(ties, add);
    f64 rest = team.reduce(lesser, add) + (ties - 1);
    T total = T(1 + rest), log_total = log1p(T(rest));
    team.for_each([&](i64 index) {
        // The largest goes first: added to the logarithm, it would round that away.
        T shifted = x[index * step] - largest;
        y[start + index * step] = is_log ? shifted - log_total : exp(shifted) / total;
    });
}

extern "C" __global__ void backward(T* dx, const T* dy, const T* y, i64 lines, i64 length, Divisor inner, i32 team_size,
                                    bool is_log, T dominance_bound) {
    Team team(team_size, lines, length);
    i64 start = start_of(team.line, length, inner), step = inner.value;
    dy = (dy ? dy : dx) + start;
    y += start;
    T total = T(team.sum([&](i64 index) {
        T cotangent = dy[index * step];
        return is_log || cotangent == 0 ? cotangent : cotangent * y[index * step];
    }));
    auto lesser_gradient = [&](i64 index) {
        T value = y[index * step], cotangent = dy[index * step];
        if ((cotangent == 0 && total == 0) || value > dominance_bound) return T(0);
        return is_log ? cotangent - exp(value) * total : value * (cotangent - total);
    };
    T others = T(team.sum(lesser_gradient));
    team.for_each([&](i64 index) {
        dx[start + index * step] = y[index * step] > dominance_bound ? 0 - others : lesser_gradient(index);
    });
}
