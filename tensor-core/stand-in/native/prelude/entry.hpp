// Calling a kernel with a launch's untyped arguments, by the kernel's own signature.
#pragma once

extern "C" char stand_in_dynamic_shared[];
extern "C" void stand_in_launch_bounds(unsigned most_threads);

namespace stand_in {

constexpr void* dynamic_shared() { return stand_in_dynamic_shared; }

inline void launch_bounds(unsigned most_threads, unsigned = 0) { stand_in_launch_bounds(most_threads); }

template <size_t...>
struct Indices {};

template <class... Types>
struct Signature {
    static constexpr Parameter PARAMETERS[] = {{sizeof(Types), alignof(Types)}..., {0, 1}};

    template <auto kernel, size_t... index>
    STAND_IN_UNCHECKED static void unpack(void** arguments, Indices<index...>) {
        kernel(*static_cast<Types*>(arguments[index])...);
    }

    template <auto kernel>
    STAND_IN_UNCHECKED static void run(void** arguments) {
        unpack<kernel>(arguments, Indices<__integer_pack(sizeof...(Types))...>());
    }

    template <auto kernel>
    static constexpr Kernel describe(const char* name) {
        return {name, run<kernel>, PARAMETERS, sizeof...(Types)};
    }
};

template <class... Types>
Signature<Types...> signature_of(void (*)(Types...));

template <auto kernel>
constexpr Kernel describe(const char* name) {
    return decltype(signature_of(kernel))::template describe<kernel>(name);
}

}  // namespace stand_in
