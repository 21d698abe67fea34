// What the norms share. They sum in f64, around a value near the mean, so a large offset costs no accuracy.

struct Moments {
    f64 mean, variance;

    // From Σ(x − origin) and Σ(x − origin)². A NaN stays.
    __device__ static Moments of(f64 sum, f64 squares, f64 origin, f64 count) {
        f64 offset = sum / count, variance = squares / count - offset * offset;
        return {origin + offset, variance < 0 ? 0 : variance};
    }

    __device__ f64 scale(f64 epsilon) const { return 1 / sqrt(variance + epsilon); }
};

// slope·(x − mean) + constant in T. What rounding takes from the mean goes to the constant.
struct CentredLine {
    T centre, slope, constant;

    __device__ static CentredLine of(f64 mean, f64 slope, f64 constant) {
        return {T(mean), T(slope), T(constant + slope * (f64(T(mean)) - mean))};
    }

    // The part of dx that comes from the moments, given Σ g·(x − mean) and Σ g.
    __device__ static CentredLine of_gradient(f64 mean, f64 scale, f64 along_centred, f64 total, f64 count) {
        return of(mean, -scale * scale * scale * along_centred / count, -scale * total / count);
    }

    __device__ T operator()(T x) const { return (x - centre) * slope + constant; }
};

// The two columns of a matrix of sums.
struct Pair {
    f64 first, second;
};
