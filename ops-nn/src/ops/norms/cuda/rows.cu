// Layer and RMS norm. A team takes a row, whose later readings come from the cache. A null input means the output itself.

struct Row {
    f64 mean, scale;
};

extern "C" __global__ void forward(Stored* y, Row* statistics, const Stored* x, const T* weight, const T* bias, i64 rows,
                                   i64 width, i32 team_size, bool is_centred, f64 epsilon) {
    Team team(team_size, rows, width);
    x = (x ? x : y) + team.line * width;
    f64 origin = is_centred && team.length > 0 ? f64(x[0]) : 0;
    f64 sum = team.sum([&](i64 index) { return x[index] - origin; });
    f64 squares = team.sum([&](i64 index) { return square(x[index] - origin); });
    // All have read the origin before it is overwritten.
    __syncwarp();
    Moments moments = Moments::of(is_centred ? sum : 0, squares, origin, f64(width));
    CentredLine line = CentredLine::of(moments.mean, moments.scale(epsilon), 0);
    team.for_each([&](i64 index) {
        y[team.line * width + index] = line(x[index]) * (weight ? weight[index] : T(1)) + (bias ? bias[index] : T(0));
    });
    if (team.length > 0 && team.member == 0) statistics[team.line] = {moments.mean, moments.scale(epsilon)};
}

extern "C" __global__ void backward(Stored* dx, const Stored* dy, const Stored* x, const Row* statistics, const T* weight,
                                    i64 rows, i64 width, i32 team_size, bool is_centred) {
    Team team(team_size, rows, width);
    dy = (dy ? dy : dx) + team.line * width;
    x += team.line * width;
    Row row = statistics[smaller(team.line, rows - 1)];
    auto weight_of = [&](i64 index) { return weight ? weight[index] : T(1); };
    f64 along_centred = team.sum([&](i64 index) { return f64(dy[index]) * weight_of(index) * (x[index] - row.mean); });
    f64 total = team.sum([&](i64 index) { return f64(dy[index]) * weight_of(index); });
    CentredLine line = CentredLine::of_gradient(row.mean, row.scale, along_centred, 0, f64(width));
    // The mean goes before the scale, which is large for a flat row and would magnify the rounding of both terms.
    CentredLine direct = CentredLine::of(is_centred ? total / f64(width) : 0, row.scale, 0);
    team.for_each([&](i64 index) {
        T centred = fma(T(dy[index]), weight_of(index), -direct.centre);
        dx[team.line * width + index] = centred * direct.slope + direct.constant + line(x[index]);
    });
}

// Σ dy·x̂ and Σ dy. One thread for each column and each of `parts`, which takes every so many rows. `x` may be null.
extern "C" __global__ void param_gradients(Pair* partials, const Stored* dy, const Stored* x, const Row* statistics,
                                           i64 rows, i64 width, i64 parts) {
    if (thread_index() >= parts * width) return;
    Pair sum{0, 0};
#pragma unroll 4
    for (i64 row = thread_index() / width, index = thread_index(); row < rows; row += parts, index += parts * width) {
        if (x) sum.first += dy[index] * (x[index] - statistics[row].mean) * statistics[row].scale;
        sum.second += dy[index];
    }
    partials[thread_index()] = sum;
}
