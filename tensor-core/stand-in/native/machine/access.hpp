// The checks of each load and store. Kernels are compiled with g++'s sanitizers, whose hooks are defined here in the
// place of their own run-time libraries.
#pragma once

#include "block.hpp"

namespace stand_in {

enum class Access { Read, Write, Atomic };

[[noreturn, gnu::cold, gnu::noinline]] inline void bad_access(Status status, const char* problem, Access access,
                                                              uintptr_t address, size_t size, const void* site) {
    const char* noun = access == Access::Read ? "read" : access == Access::Write ? "write" : "atomic update";
    bool is_shared = launch.module->shared.holds(address) || launch.dynamic_shared.holds(address);
    std::string place = heap.region.holds(address) ? "in global memory, " + heap.locate(address)
                        : is_shared                ? "in shared memory"
                                                   : "outside the device's memory";
    fault(status, std::string(problem) + " " + noun + " of " + std::to_string(size) + " bytes " + place, site);
}

// Notes the access, and says whether it is ordered after all that conflict with it.
template <Access access>
[[gnu::always_inline]] inline bool note(Record& record, Stamp horizon) {
    bool are_both_atomic = access == Access::Atomic && (record.write & ATOMIC);
    if (!are_both_atomic && !order.follows(record.write, horizon)) return false;
    if (access == Access::Read) {
        record.read = order.joined(record.read, horizon);
        return true;
    }
    record.write = access == Access::Atomic ? order.joined(record.write, horizon) | ATOMIC : order.now();
    return order.follows(record.read, horizon);
}

// Checks one scalar. A part of a struct may be padding, which nobody has written.
template <Access access, class Scalar, bool may_be_padding = false>
[[gnu::always_inline]] inline void check(uintptr_t address, const void* site) {
    constexpr size_t size = sizeof(Scalar);
    constexpr Scalar EACH_BYTE = Scalar(0x0101010101010101), ALL_WRITTEN = EACH_BYTE * (ALLOCATED | WRITTEN);
    Region* region = &heap.region;
    if (!region->holds(address)) {
        if (stacks.holds(address)) return;
        region = launch.dynamic_shared.holds(address) ? &launch.dynamic_shared : &launch.module->shared;
        if (!region->holds(address)) {
            bool is_parameter = address - uintptr_t(launch.parameters) < MOST_PARAMETER_BYTES;
            if (access == Access::Read && (is_parameter || launch.module->holds_constant(address))) return;
            bad_access(ILLEGAL_ADDRESS, "an out-of-bounds", access, address, size, site);
        }
    }
    if (address % size) bad_access(MISALIGNED_ADDRESS, "a misaligned", access, address, size, site);

    size_t offset = address - region->start;
    Scalar state;
    memcpy(&state, region->states + offset, size);
    if (state != ALL_WRITTEN) {
        if ((state & EACH_BYTE) != EACH_BYTE) {
            bad_access(ILLEGAL_ADDRESS, "an out-of-bounds", access, address, size, site);
        } else if (access == Access::Write) {
            memcpy(region->states + offset, &ALL_WRITTEN, size);
        } else if (!may_be_padding) {
            bad_access(LAUNCH_FAILED, "an uninitialised", access, address, size, site);
        }
    }
    Record* records = size < 4 ? region->bytes + offset : region->words + offset / 4;
    for (size_t index = 0; index < (size < 4 ? size : size / 4); index++) {
        if (!note<access>(records[index], region->horizon)) {
            bad_access(LAUNCH_FAILED, "a race with another thread: a", access, address, size, site);
        }
    }
}

// Checks a struct or an array.
template <Access access>
void check_range(const void* pointer, size_t size, const void* site) {
    uintptr_t address = uintptr_t(pointer);
    if (size == 0 || stacks.holds(address)) return;
    if ((address | size) % 4 == 0) {
        check<access, uint32_t>(address, site);
        for (size_t offset = 4; offset < size; offset += 4) check<access, uint32_t, true>(address + offset, site);
    } else {
        for (size_t offset = 0; offset < size; offset++) check<access, uint8_t>(address + offset, site);
    }
}

#define SITE __builtin_return_address(0)
#define HOOKS(name, access)                                                                     \
    EXPORT void __tsan_##name##1(uintptr_t address) { check<access, uint8_t>(address, SITE); }  \
    EXPORT void __tsan_##name##2(uintptr_t address) { check<access, uint16_t>(address, SITE); } \
    EXPORT void __tsan_##name##4(uintptr_t address) { check<access, uint32_t>(address, SITE); } \
    EXPORT void __tsan_##name##8(uintptr_t address) { check<access, uint64_t>(address, SITE); } \
    EXPORT void __tsan_##name##16(void* address) { check_range<access>(address, 16, SITE); }    \
    EXPORT void __tsan_##name##_range(void* address, size_t size) { check_range<access>(address, size, SITE); }
HOOKS(read, Access::Read)
HOOKS(write, Access::Write)
#undef HOOKS

EXPORT void __tsan_init() {}

EXPORT void stand_in_atomic(uintptr_t address, size_t size) {
    if (stacks.holds(address)) bad_access(ILLEGAL_ADDRESS, "an illegal", Access::Atomic, address, size, SITE);
    size == 4 ? check<Access::Atomic, uint32_t>(address, SITE) : check<Access::Atomic, uint64_t>(address, SITE);
}

// The linker sends a kernel's calls of `memcpy` and `memset` here, since the sanitizer does not look into them.
EXPORT void* __wrap_memcpy(void* to, const void* from, size_t size) {
    check_range<Access::Read>(from, size, SITE);
    check_range<Access::Write>(to, size, SITE);
    return memmove(to, from, size);
}

EXPORT void* __wrap_memset(void* to, int byte, size_t size) {
    check_range<Access::Write>(to, size, SITE);
    return memset(to, byte, size);
}

// What is undefined in C++, and would give another result on a GPU than here.
#define FORBID(hook, status, what) \
    EXPORT void hook() { fault(status, what, SITE); }
FORBID(__ubsan_handle_out_of_bounds_abort, ILLEGAL_ADDRESS, "an out-of-bounds index into a local or shared array")
FORBID(__ubsan_handle_type_mismatch_v1_abort, MISALIGNED_ADDRESS, "a misaligned pointer")
FORBID(__ubsan_handle_divrem_overflow_abort, LAUNCH_FAILED, "an integer division by zero")
FORBID(__ubsan_handle_shift_out_of_bounds_abort, LAUNCH_FAILED, "a shift by more bits than the type has")
FORBID(__ubsan_handle_float_cast_overflow_abort, LAUNCH_FAILED, "a float that does not fit the integer it is cast to")
FORBID(stand_in_trap, LAUNCH_FAILED, "a trap")
#undef FORBID
#undef SITE

}  // namespace stand_in
