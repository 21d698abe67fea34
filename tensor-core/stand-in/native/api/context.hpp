// The driver's one device, its primary context, streams and events. All work is done by the time its call returns.
#pragma once

#include <mutex>

#include "../machine/block.hpp"
#include "counts.hpp"

namespace stand_in {

// One lock guards the whole device.
inline std::mutex device_lock;
inline bool is_initialised = false;
inline int context_holders = 0;
inline thread_local void* current_context = nullptr;

// Handles that stand for nothing point here.
inline char the_context, a_stream, an_event;

// Starts a call that needs a current context and a device without a fault.
#define ENTER_CONTEXT                                                 \
    std::lock_guard<std::mutex> guard(device_lock);                   \
    if (!is_initialised) return NOT_INITIALIZED;                      \
    if (!current_context || !context_holders) return INVALID_CONTEXT; \
    if (sticky_fault) return sticky_fault

// Starts a call that names a device.
#define ENTER_DEVICE(device)                        \
    std::lock_guard<std::mutex> guard(device_lock); \
    if (!is_initialised) return NOT_INITIALIZED;    \
    if (device != 0) return INVALID_DEVICE

inline void release_unused_memory();

// A process must not succeed if it had a fault, even one that it never asked about, or if it leaked.
[[gnu::destructor]] static void check_at_exit() {
    std::lock_guard<std::mutex> guard(device_lock);
    if (sticky_fault) {
        fprintf(stderr, "CUDA stand-in: the process fails, because of the fault above\n");
    } else if (heap.live_bytes) {
        fprintf(stderr, "CUDA stand-in: a leak: %zu bytes in %zu buffers are live at exit\n", heap.live_bytes,
                heap.allocations.size());
    }
    if (sticky_fault || heap.live_bytes) _exit(EXIT_FAILURE);
}

EXPORT Status cuInit(unsigned) {
    std::lock_guard<std::mutex> guard(device_lock);
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && *visible != '0') return NO_DEVICE;
    is_initialised = true;
    return SUCCESS;
}

EXPORT Status cuDriverGetVersion(int* version) { return *version = setting("TAPEWORKS_STAND_IN_DRIVER", 13000), SUCCESS; }

EXPORT Status cuGetErrorName(int status, const char** result) {
#define STATUS(name, number, text) \
    if (status == number) return *result = "CUDA_ERROR_" #name, SUCCESS;
    STAND_IN_STATUSES(STATUS)
#undef STATUS
    return *result = nullptr, INVALID_VALUE;
}

EXPORT Status cuGetErrorString(int status, const char** result) {
#define STATUS(name, number, text) \
    if (status == number) return *result = text, SUCCESS;
    STAND_IN_STATUSES(STATUS)
#undef STATUS
    return *result = nullptr, INVALID_VALUE;
}

EXPORT Status cuDeviceGetCount(int* count) {
    ENTER_DEVICE(0);
    return *count = 1, SUCCESS;
}

EXPORT Status cuDeviceGet(int* device, int ordinal) {
    ENTER_DEVICE(ordinal);
    return *device = 0, SUCCESS;
}

EXPORT Status cuDeviceGetName(char* name, int size, int device) {
    ENTER_DEVICE(device);
    snprintf(name, size, "Tapeworks stand-in (emulated on the CPU)");
    return SUCCESS;
}

EXPORT Status cuDeviceTotalMem_v2(size_t* bytes, int device) {
    ENTER_DEVICE(device);
    return *bytes = heap.capacity, SUCCESS;
}

// The limits are an H100's. There are only two multiprocessors, so that small inputs go round grid-stride loops,
// and their clock is slow, so that small inputs are cut into several launches.
EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    static const int architecture = setting("TAPEWORKS_STAND_IN_ARCHITECTURE", 90);
    static const int ATTRIBUTES[][2] = {
        {1, MOST_THREADS},  // threads in a block
        {2, 1024},         {3, 1024},
        {4, 64},  // sides of a block
        {5, INT32_MAX},    {6, 65535},
        {7, 65535},                                    // sides of a grid
        {8, 48 << 10},     {97, MOST_DYNAMIC_SHARED},  // shared memory in a block, by default and on request
        {10, 32},                                      // lanes in a warp
        {16, 2},                                       // multiprocessors
        {39, 2048},        {106, 32},
        {81, 228 << 10},             // threads, blocks and shared memory in each of them
        {13, 1000},                  // kilohertz
        {75, architecture / 10}, {76, architecture % 10},  // compute capability
        {115, 1},                    // memory pools
    };
    ENTER_DEVICE(device);
    for (auto [number, known] : ATTRIBUTES) {
        if (number == attribute) return *value = known, SUCCESS;
    }
    return refuse(INVALID_VALUE, "the device attribute " + std::to_string(attribute) + " is not modelled");
}

EXPORT Status cuDevicePrimaryCtxRetain(void** context, int device) {
    ENTER_DEVICE(device);
    context_holders++;
    return *context = &the_context, SUCCESS;
}

EXPORT Status cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER_DEVICE(device);
    return context_holders ? (context_holders--, SUCCESS) : INVALID_CONTEXT;
}

EXPORT Status cuCtxGetCurrent(void** context) { return *context = current_context, SUCCESS; }

EXPORT Status cuCtxSetCurrent(void* context) {
    return context && context != &the_context ? INVALID_CONTEXT : (current_context = context, SUCCESS);
}

EXPORT Status cuCtxSynchronize() {
    ENTER_CONTEXT;
    counts.waits++;
    release_unused_memory();
    return SUCCESS;
}

inline Status check_context() {
    ENTER_CONTEXT;
    return SUCCESS;
}

EXPORT Status cuStreamCreate(void** stream, unsigned) { return *stream = &a_stream, check_context(); }
EXPORT Status cuStreamDestroy_v2(void*) { return check_context(); }
EXPORT Status cuStreamSynchronize(void*) { return cuCtxSynchronize(); }
EXPORT Status cuStreamWaitEvent(void*, void*, unsigned) { return check_context(); }
EXPORT Status cuEventCreate(void** event, unsigned) { return *event = &an_event, check_context(); }
EXPORT Status cuEventDestroy_v2(void*) { return check_context(); }
EXPORT Status cuEventRecord(void*, void*) { return check_context(); }
EXPORT Status cuEventSynchronize(void*) { return cuCtxSynchronize(); }

}  // namespace stand_in
