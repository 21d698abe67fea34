// A range of device memory, with what is known about each of its bytes.
#pragma once

#include "order.hpp"

namespace stand_in {

// The bits of a byte's state.
constexpr uint8_t ALLOCATED = 1, WRITTEN = 2;

struct Record {
    Stamp write, read;
};

struct Region {
    uintptr_t start = 0;
    size_t size = 0;
    Stamp horizon = 0;
    uint8_t* states = nullptr;
    // Accesses of four bytes and more are recorded by the word, and narrower ones by the byte.
    Record *words = nullptr, *bytes = nullptr;

    Region() = default;
    Region(const void* first, size_t size)
        : start(uintptr_t(first)),
          size(size),
          states(static_cast<uint8_t*>(reserve(size + 64))),
          words(static_cast<Record*>(reserve((size / 4 + 1) * sizeof(Record)))),
          bytes(static_cast<Record*>(reserve((size + 1) * sizeof(Record)))) {}

    bool holds(uintptr_t address) const { return address - start < size; }
    uint8_t* state_of(uintptr_t address) const { return states + (address - start); }
    void mark(uintptr_t address, size_t count, uint8_t state) { memset(state_of(address), state, count); }

    // The bits of state that all these bytes have.
    uint8_t common_state(uintptr_t address, size_t count) const {
        if (!holds(address) || count > size - (address - start)) return 0;
        uint8_t common = ALLOCATED | WRITTEN;
        for (const uint8_t *state = state_of(address), *end = state + count; state != end; state++) common &= *state;
        return common;
    }
};

}  // namespace stand_in
