// Each kernel has one fault. All run as 2 blocks of 64 threads, with 256 bytes of dynamic shared memory. `data` holds 128
// zeros, and `fresh` 128 floats that nobody has written.
#define KERNEL(name) extern "C" __global__ void name(float* data, float* fresh, const float* host)
#define OWN data[blockIdx.x * blockDim.x + threadIdx.x]

template <bool has_first_barrier, bool has_second_barrier>
__device__ void rotate_twice(float* data) {
    __shared__ float tile[64];
    tile[threadIdx.x] = 0;
    __syncthreads();
    for (int round = 0; round < 2; round++) {
        tile[threadIdx.x] = OWN;
        if (has_first_barrier) __syncthreads();
        OWN = tile[(threadIdx.x + 1) % 64];
        if (has_second_barrier) __syncthreads();
    }
}

KERNEL(no_barrier_before_reading) { rotate_twice<false, true>(data); }
KERNEL(no_barrier_before_writing) { rotate_twice<true, false>(data); }
KERNEL(global_overrun) { (&OWN)[1] = 1; }
KERNEL(global_underrun) { fresh[0] = data[-1]; }
KERNEL(plain_scatter) { data[blockIdx.x * 64 + threadIdx.x / 2] += 1; }
KERNEL(race_between_blocks) { data[threadIdx.x] = 1; }
KERNEL(race_of_bytes) { reinterpret_cast<unsigned char*>(data)[blockIdx.x * 64 + threadIdx.x / 2] = 1; }
KERNEL(read_among_atomics) { fresh[blockIdx.x * 64 + threadIdx.x] = atomicAdd(data, 1.0f) + data[0]; }
KERNEL(uninitialised_global) { OWN = fresh[threadIdx.x]; }
KERNEL(atomic_on_uninitialised) { atomicAdd(fresh, 1.0f); }
KERNEL(misaligned_vector) { fresh[blockIdx.x * 64 + threadIdx.x] = reinterpret_cast<float4*>(data + 2)->y; }
KERNEL(host_pointer) { OWN = *host; }
KERNEL(overlong_memset) { memset(data, 0, 513 + int(data[0])); }
KERNEL(division_by_zero) { OWN = 7 / int(OWN); }
KERNEL(overflowing_cast) { OWN = int(OWN + 1e20f); }

KERNEL(write_after_others_read) {
    float seen = data[blockIdx.x];
    if (threadIdx.x == 63) data[blockIdx.x] = seen + 1;
    fresh[blockIdx.x * 64 + threadIdx.x] = seen;
}

KERNEL(shared_overrun) {
    __shared__ float tile[64], neighbour[64];
    float* volatile start = tile;
    neighbour[threadIdx.x] = start[threadIdx.x + 1] = 1;
    OWN = neighbour[threadIdx.x];
}

KERNEL(dynamic_shared_overrun) {
    extern __shared__ float dynamic[];
    dynamic[threadIdx.x + 1] = 1;
}

KERNEL(local_overrun) {
    float local[4] = {};
    OWN = local[threadIdx.x];
}

KERNEL(shared_of_an_earlier_block) {
    __shared__ float tile[64];
    if (blockIdx.x == 0) tile[threadIdx.x] = 1;
    __syncthreads();
    OWN = tile[threadIdx.x];
}

KERNEL(return_before_barrier) {
    if (threadIdx.x >= 50) return;
    __syncthreads();
}

KERNEL(shuffle_from_absent_lane) {
    if (threadIdx.x >= 50) return;
    OWN = __shfl_down_sync(~0u, OWN, 1);
}

KERNEL(reliance_on_lockstep) {
    __shared__ float tile[64];
    tile[threadIdx.x] = __shfl_xor_sync(~0u, OWN, 1);
    OWN = __shfl_xor_sync(~0u, OWN, 1);
    OWN = tile[threadIdx.x ^ 1];
}

KERNEL(warp_sync_between_warps) {
    __shared__ float tile[64];
    tile[threadIdx.x] = OWN;
    __syncwarp();
    OWN = tile[threadIdx.x % 32];
}

extern "C" __global__ void __launch_bounds__(32) beyond_launch_bounds(float*, float*, const float*) {}
