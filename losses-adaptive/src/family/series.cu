// Divided differences of E(t) = (e^t - 1)/t near 0, where their closed forms cancel. See `series.rs`.

// E's Taylor coefficient 1/(k + 1)!.
__device__ constexpr f64 taylor(int k) { return k == 0 ? 1.0 : taylor(k - 1) / (k + 1); }

// E(t), E'(t) and E[t, t, m].
template <class E> struct Differences {
    E value, slope, second;
};

// Horner's rule from the term K of the series up to, but without, the term END.
template <int K, int END, class E> __device__ __forceinline__ Differences<E> divide_series(E t, E m) {
    constexpr f64 COEFFICIENT = taylor(K);
    if constexpr (K + 1 == END) {
        return {E(COEFFICIENT), 0, 0};
    } else {
        Differences<E> rest = divide_series<K + 1, END>(t, m);
        return {rest.value * t + E(COEFFICIENT), rest.slope * t + rest.value, rest.second * m + rest.slope};
    }
}

// For |t| and |m| up to 2.
template <class E> __device__ inline Differences<E> differences(E t, E m) {
    return divide_series<0, sizeof(E) == 4 ? 15 : 26>(t, m);
}

// E(t), for |t| up to 1.
template <class E> __device__ inline E series(E t) { return divide_series<0, sizeof(E) == 4 ? 10 : 18>(t, t).value; }
