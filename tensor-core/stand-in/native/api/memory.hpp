// Allocation, the stream-ordered pool, copies and fills.
#pragma once

#include "context.hpp"

namespace stand_in {

// A pool only keeps accounts. Its memory comes from the heap, like any other.
struct Pool {
    static constexpr uint64_t CHUNK = 2 << 20;
    uint64_t threshold, reserved, reserved_high, used, used_high;

    void take(uint64_t bytes) {
        used += bytes;
        used_high = std::max(used_high, used);
        reserved = std::max(reserved, round_up(used, CHUNK));
        reserved_high = std::max(reserved_high, reserved);
    }

    void trim(uint64_t keep) { reserved = round_up(std::max(used, std::min(keep, reserved)), CHUNK); }
};

enum PoolAttribute { RELEASE_THRESHOLD = 4, RESERVED_CURRENT, RESERVED_HIGH, USED_CURRENT, USED_HIGH };

// The device's default, which all libraries share, and one that a library may create.
inline Pool shared_pool, own_pool;
inline auto& pool_of_buffer = *new std::map<uintptr_t, Pool*>;
// The starts and sizes of pinned memory on the host.
inline auto& pinned = *new std::map<uintptr_t, size_t>;

inline bool is_pool(const Pool* pool) { return pool == &shared_pool || pool == &own_pool; }

inline void release_unused_memory() {
    for (Pool* pool : {&shared_pool, &own_pool}) pool->trim(pool->threshold);
}

inline Status allocate(uintptr_t* address, size_t size, Pool* pool) {
    ENTER_CONTEXT;
    if (size == 0) return refuse(INVALID_VALUE, "an allocation of 0 bytes");
    if (!(*address = heap.allocate(size))) return OUT_OF_MEMORY;
    if (pool) (pool_of_buffer[*address] = pool)->take(size);
    counts.uses_of_the_shared_pool += pool == &shared_pool;
    return SUCCESS;
}

EXPORT Status cuMemAlloc_v2(uintptr_t* address, size_t size) { return allocate(address, size, nullptr); }
EXPORT Status cuMemAllocAsync(uintptr_t* address, size_t size, void*) { return allocate(address, size, &shared_pool); }

EXPORT Status cuMemAllocFromPoolAsync(uintptr_t* address, size_t size, Pool* pool, void*) {
    return is_pool(pool) ? allocate(address, size, pool) : INVALID_VALUE;
}

EXPORT Status cuMemAllocHost_v2(void** start, size_t size) {
    ENTER_CONTEXT;
    pinned[uintptr_t(*start = reserve(size))] = size;
    return SUCCESS;
}

EXPORT Status cuMemFree_v2(uintptr_t address) {
    ENTER_CONTEXT;
    auto found = heap.allocations.find(address);
    if (found == heap.allocations.end()) return record_fault(INVALID_VALUE, "freeing what is not a live buffer");
    if (auto entry = pool_of_buffer.extract(address)) entry.mapped()->used -= found->second.size;
    heap.release(address);
    return SUCCESS;
}

EXPORT Status cuMemFreeAsync(uintptr_t address, void*) { return cuMemFree_v2(address); }

EXPORT Status cuMemGetInfo_v2(size_t* available, size_t* total) {
    ENTER_CONTEXT;
    size_t idle = shared_pool.reserved - shared_pool.used + own_pool.reserved - own_pool.used;
    *total = heap.capacity;
    *available = heap.capacity - std::min(heap.capacity, heap.live_bytes + idle);
    return SUCCESS;
}

EXPORT Status cuDeviceGetDefaultMemPool(Pool** result, int device) {
    ENTER_DEVICE(device);
    return *result = &shared_pool, SUCCESS;
}

// The settings start with the kind of memory, the kinds of handles, and the kind and number of the location.
EXPORT Status cuMemPoolCreate(Pool** result, const int* settings) {
    static bool exists = false;
    ENTER_DEVICE(settings[3]);
    if (settings[0] != 1 || settings[1] != 0 || settings[2] != 1) return INVALID_VALUE;
    if (std::exchange(exists, true)) return refuse(INVALID_VALUE, "a second pool is not modelled");
    return *result = &own_pool, SUCCESS;
}

EXPORT Status cuDeviceGetMemPool(Pool** result, int device) { return cuDeviceGetDefaultMemPool(result, device); }

EXPORT Status cuMemPoolGetAttribute(Pool* handle, int attribute, uint64_t* value) {
    ENTER_DEVICE(0);
    if (!is_pool(handle) || attribute < RELEASE_THRESHOLD || attribute > USED_HIGH) return INVALID_VALUE;
    const Pool& pool = *handle;
    const uint64_t values[] = {pool.threshold, pool.reserved, pool.reserved_high, pool.used, pool.used_high};
    return *value = values[attribute - RELEASE_THRESHOLD], SUCCESS;
}

// A high-water mark can only be reset, by setting it to 0.
EXPORT Status cuMemPoolSetAttribute(Pool* handle, int attribute, const uint64_t* value) {
    ENTER_DEVICE(0);
    if (!is_pool(handle)) return INVALID_VALUE;
    Pool& pool = *handle;
    counts.uses_of_the_shared_pool += handle == &shared_pool;
    if (attribute == RELEASE_THRESHOLD) return pool.threshold = *value, SUCCESS;
    if (attribute == RESERVED_HIGH && *value == 0) return pool.reserved_high = pool.reserved, SUCCESS;
    if (attribute == USED_HIGH && *value == 0) return pool.used_high = pool.used, SUCCESS;
    return INVALID_VALUE;
}

EXPORT Status cuMemPoolTrimTo(Pool* handle, size_t keep) {
    ENTER_DEVICE(0);
    return is_pool(handle) ? (handle->trim(keep), SUCCESS) : INVALID_VALUE;
}

inline bool is_in_one_buffer(uintptr_t address, size_t size) {
    return size > 0 && (heap.region.common_state(address, size) & ALLOCATED);
}

inline Status refuse_range(const char* call, size_t size) {
    return refuse(INVALID_VALUE, std::string(call) + " of " + std::to_string(size) +
                                     " bytes is empty, leaves its buffer, or confuses the host and the device");
}

// Only an asynchronous copy from pinned memory is sure not to wait.
inline Status upload(uintptr_t to, const void* from, size_t size, bool is_asynchronous) {
    ENTER_CONTEXT;
    auto holds = [&](auto range) { return uintptr_t(from) >= range.first && uintptr_t(from) + size <= range.first + range.second; };
    counts.waits += !is_asynchronous || std::none_of(pinned.begin(), pinned.end(), holds);
    if (!is_in_one_buffer(to, size) || heap.region.holds(uintptr_t(from))) return refuse_range("an upload", size);
    memcpy(reinterpret_cast<void*>(to), from, size);
    heap.region.mark(to, size, ALLOCATED | WRITTEN);
    return SUCCESS;
}

EXPORT Status cuMemcpyHtoD_v2(uintptr_t to, const void* from, size_t size) { return upload(to, from, size, false); }

EXPORT Status cuMemcpyDtoH_v2(void* to, uintptr_t from, size_t size) {
    ENTER_CONTEXT;
    counts.waits++;
    if (!is_in_one_buffer(from, size) || heap.region.holds(uintptr_t(to))) return refuse_range("a download", size);
    if (!(heap.region.common_state(from, size) & WRITTEN)) {
        return record_fault(LAUNCH_FAILED, "a download of uninitialised memory, " + heap.locate(from));
    }
    memcpy(to, reinterpret_cast<void*>(from), size);
    return SUCCESS;
}

EXPORT Status cuMemcpyDtoD_v2(uintptr_t to, uintptr_t from, size_t size) {
    ENTER_CONTEXT;
    if (!is_in_one_buffer(to, size) || !is_in_one_buffer(from, size)) return refuse_range("a copy", size);
    if (to < from + size && from < to + size) return refuse(INVALID_VALUE, "a copy between overlapping ranges");
    memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size);
    memcpy(heap.region.state_of(to), heap.region.state_of(from), size);
    return SUCCESS;
}

template <class Word>
Status fill(uintptr_t to, Word value, size_t count) {
    ENTER_CONTEXT;
    size_t size = count * sizeof(Word);
    if (to % sizeof(Word) || !is_in_one_buffer(to, size)) return refuse_range("a fill", size);
    std::fill_n(reinterpret_cast<Word*>(to), count, value);
    heap.region.mark(to, size, ALLOCATED | WRITTEN);
    return SUCCESS;
}

EXPORT Status cuMemsetD8_v2(uintptr_t to, uint8_t value, size_t count) { return fill(to, value, count); }
EXPORT Status cuMemsetD32_v2(uintptr_t to, uint32_t value, size_t count) { return fill(to, value, count); }
EXPORT Status cuMemsetD8Async(uintptr_t to, uint8_t value, size_t count, void*) { return fill(to, value, count); }
EXPORT Status cuMemsetD32Async(uintptr_t to, uint32_t value, size_t count, void*) { return fill(to, value, count); }

EXPORT Status cuMemcpyHtoDAsync_v2(uintptr_t to, const void* from, size_t size, void*) {
    return upload(to, from, size, true);
}

EXPORT Status cuMemcpyDtoHAsync_v2(void* to, uintptr_t from, size_t size, void*) {
    return cuMemcpyDtoH_v2(to, from, size);
}

EXPORT Status cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t size, void*) {
    return cuMemcpyDtoD_v2(to, from, size);
}

}  // namespace stand_in
