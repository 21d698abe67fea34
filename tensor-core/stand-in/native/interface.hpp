// What compiled kernels and the library agree on.
#pragma once

namespace stand_in {

struct Parameter {
    unsigned size, alignment;
};

// A module exports an array of these as `stand_in_kernels`. The last has no name.
struct Kernel {
    const char* name;
    void (*run)(void** arguments);
    // An empty one follows the last.
    const Parameter* parameters;
    unsigned parameter_count;
};

// What a thread of the host has caused. `Counts` in `lib.rs` explains the fields.
struct Counts {
    unsigned long long waits, launches, compilations, multiply_adds, most_multiply_adds, uses_of_the_shared_pool;
};

// What the lanes of a warp meet for.
enum class Meeting { Sync, Shuffle, Ballot, Match };

// Each `__shared__` variable starts at a multiple of this, which tells it from others and leaves a gap after it.
constexpr unsigned SHARED_ALIGNMENT = 1 << 16;

}  // namespace stand_in
