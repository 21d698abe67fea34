// The device's global memory.
#pragma once

#include <map>

#include "region.hpp"

namespace stand_in {

inline size_t configured_capacity() {
    const char* bytes = getenv("TAPEWORKS_STAND_IN_MEMORY");
    return bytes ? strtoull(bytes, nullptr, 10) : size_t(1) << 30;
}

class Heap {
public:
    struct Allocation {
        size_t size;
    };

    const size_t capacity = configured_capacity();
    size_t live_bytes = 0;
    std::map<uintptr_t, Allocation> allocations;
    // The addresses leave room for gaps and fragments, so that only the capacity refuses an allocation.
    Region region{reserve(2 * capacity + SLACK), 2 * capacity + SLACK};

    // The first fit, so that a steady loop stays on the same pages. It is 0 if there is no room.
    uintptr_t allocate(size_t size) {
        if (size > capacity - live_bytes) return 0;
        uintptr_t address = region.start + GAP;
        for (const auto& [start, allocation] : allocations) {
            if (address + size + GAP <= start) break;
            address = round_up(start + allocation.size + GAP, ALIGNMENT);
        }
        if (!region.holds(address + size + GAP)) return 0;
        allocations[address] = {size};
        live_bytes += size;
        region.mark(address, size, ALLOCATED);
        memset(reinterpret_cast<void*>(address), 0xFF, size);
        return address;
    }

    void release(uintptr_t address) {
        size_t size = allocations.at(address).size;
        region.mark(address, size, 0);
        live_bytes -= size;
        allocations.erase(address);
    }

    // Where an address lies, for a message.
    std::string locate(uintptr_t address) const {
        auto after = allocations.upper_bound(address + GAP / 2);
        if (after == allocations.begin()) return "before every buffer";
        const auto& [start, allocation] = *--after;
        return "at offset " + std::to_string(intptr_t(address - start)) + " of a buffer of " +
               std::to_string(allocation.size) + " bytes";
    }

private:
    static constexpr size_t ALIGNMENT = 256, GAP = 1024, SLACK = 64 << 20;
};

// It is never destroyed, since other threads may still free buffers while the process exits.
union Immortal {
    Heap heap;
    Immortal() : heap() {}
    ~Immortal() {}
};
inline Immortal immortal;
static Heap& heap = immortal.heap;

}  // namespace stand_in
