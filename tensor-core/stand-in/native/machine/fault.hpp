// The driver's statuses, and the fault that sticks to the process.
#pragma once

#include "../system.hpp"

namespace stand_in {

#define STAND_IN_STATUSES(STATUS)                                         \
    STATUS(INVALID_VALUE, 1, "invalid argument")                          \
    STATUS(OUT_OF_MEMORY, 2, "out of memory")                             \
    STATUS(NOT_INITIALIZED, 3, "the driver is not initialised")           \
    STATUS(NO_DEVICE, 100, "no device is visible")                        \
    STATUS(INVALID_DEVICE, 101, "there is no device of this number")      \
    STATUS(INVALID_IMAGE, 200, "the image was not made by the stand-in")  \
    STATUS(INVALID_CONTEXT, 201, "this thread has no current context")    \
    STATUS(INVALID_HANDLE, 400, "invalid handle")                         \
    STATUS(NOT_FOUND, 500, "there is no symbol of this name")             \
    STATUS(ILLEGAL_ADDRESS, 700, "a kernel used an illegal address")      \
    STATUS(MISALIGNED_ADDRESS, 716, "a kernel used a misaligned address") \
    STATUS(LAUNCH_FAILED, 719, "the stand-in found a fault and has printed it")

#define STATUS(name, number, text) name = number,
enum Status { SUCCESS = 0, STAND_IN_STATUSES(STATUS) };
#undef STATUS

// As on a GPU, every call after a fault fails with it.
inline Status sticky_fault = SUCCESS;

// Says why a call is refused, which a real driver does not.
inline Status refuse(Status status, const std::string& reason) {
    fprintf(stderr, "CUDA stand-in: %s\n", reason.c_str());
    return status;
}

inline Status record_fault(Status status, const std::string& reason) { return sticky_fault = refuse(status, reason); }

}  // namespace stand_in
