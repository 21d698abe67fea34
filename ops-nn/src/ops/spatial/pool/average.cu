__device__ inline Blend blend(const Window& window, i32 counts_padding, i32 output) {
    i32 first = output * window.stride - window.padding;
    i32 start = larger(first, 0), end = smaller(first + window.kernel, window.input);
    f64 weight = 1.0 / (counts_padding ? smaller(window.kernel, window.input + window.padding - first) : end - start);
    return {start, end, {weight, weight, weight, weight}};
}
