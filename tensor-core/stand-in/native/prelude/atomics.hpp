// The atomics, for just the types that CUDA has them for. Threads never interleave, so plain updates serve.
#pragma once

extern "C" void stand_in_atomic(const void* address, size_t size);

namespace stand_in {

template <class T, class Rule>
STAND_IN_UNCHECKED T update(T* address, T value, T expected, Rule rule) {
    T old = *address;
    *address = rule(old, value, expected);
    return old;
}

template <class T, class Rule>
STAND_IN_INLINE T atomic(T* address, T value, T expected, Rule rule) {
    stand_in_atomic(address, sizeof(T));
    return update(address, value, expected, rule);
}

#define STAND_IN_RULE(Name, formula)               \
    struct Name {                                  \
        template <class T>                         \
        T operator()(T old, T value, T expected) { \
            return formula;                        \
        }                                          \
    };
STAND_IN_RULE(Add, old + value)
STAND_IN_RULE(Sub, old - value)
STAND_IN_RULE(Exch, value)
STAND_IN_RULE(Min, min(old, value))
STAND_IN_RULE(Max, max(old, value))
STAND_IN_RULE(And, old& value)
STAND_IN_RULE(Or, old | value)
STAND_IN_RULE(Xor, old ^ value)
STAND_IN_RULE(Inc, old >= value ? 0 : old + 1)
STAND_IN_RULE(Swap, old == expected ? value : old)

}  // namespace stand_in

#define STAND_IN_ATOMIC(Rule, T)                                          \
    STAND_IN_INLINE T atomic##Rule(T* address, T value) {                 \
        return stand_in::atomic(address, value, value, stand_in::Rule()); \
    }
#define STAND_IN_INTEGER_ATOMICS(T)                                          \
    STAND_IN_ATOMIC(Add, T)                                                  \
    STAND_IN_ATOMIC(Exch, T)                                                 \
    STAND_IN_ATOMIC(Min, T)                                                  \
    STAND_IN_ATOMIC(Max, T)                                                  \
    STAND_IN_ATOMIC(And, T)                                                  \
    STAND_IN_ATOMIC(Or, T)                                                   \
    STAND_IN_ATOMIC(Xor, T)                                                  \
    STAND_IN_INLINE T atomicCAS(T* address, T expected, T value) {           \
        return stand_in::atomic(address, value, expected, stand_in::Swap()); \
    }
STAND_IN_INTEGER_ATOMICS(int)
STAND_IN_INTEGER_ATOMICS(unsigned)
STAND_IN_INTEGER_ATOMICS(unsigned long long)
STAND_IN_ATOMIC(Sub, int)
STAND_IN_ATOMIC(Sub, unsigned)
STAND_IN_ATOMIC(Inc, unsigned)
STAND_IN_ATOMIC(Min, long long)
STAND_IN_ATOMIC(Max, long long)
STAND_IN_ATOMIC(Add, float)
STAND_IN_ATOMIC(Add, double)
STAND_IN_ATOMIC(Exch, float)
