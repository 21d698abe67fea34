#include "folder/lanes.cuh"

struct Sizes {
    unsigned queries;
    long long points;
};

extern __shared__ __align__(16) unsigned char bytes[];

// Each query's nearest number, through tiles. Its index is counted, and the distances are summed.
template <class T> __global__ void __launch_bounds__(2 * LANES)
    nearest(Sizes sizes, const T* queries, const T* points, unsigned* counts, T* total) {
    T* tile = reinterpret_cast<T*>(bytes);
    unsigned query = blockIdx.x * blockDim.x + threadIdx.x, index = 0;
    T own = query < sizes.queries ? __ldg(queries + query) : 0, least = 1e30;
    for (long long first = 0; first < sizes.points; first += blockDim.x) {
        if (first + threadIdx.x < sizes.points) tile[threadIdx.x] = points[first + threadIdx.x];
        __syncthreads();
        for (int slot = 0; slot < min(sizes.points - first, (long long)blockDim.x); slot++) {
            if (fabs(tile[slot] - own) < least) least = fabs(tile[slot] - own), index = first + slot;
        }
        __syncthreads();
    }
    if (query < sizes.queries) atomicAdd(counts + index, 1u);
    T sum = query < sizes.queries ? least : 0;
    for (int delta = LANES / 2; delta; delta /= 2) sum += __shfl_down_sync(~0u, sum, delta);
    if (threadIdx.x % LANES == 0) atomicAdd(total, sum);
}

__constant__ int SQUARES[] = {0, 1, 4, 9};

// One block of 16 × 4 threads writes a row of results for each thread.
extern "C" __global__ void exchanges(long long* results) {
    __shared__ int tile[64];
    __shared__ unsigned long long largest;
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    long long* row = results + 12 * thread;
    if (thread == 0) largest = 0;
    *row++ = __shfl_sync(~0u, thread, 3, 8);
    *row++ = __shfl_up_sync(~0u, thread, 2);
    *row++ = __shfl_down_sync(~0u, double(thread), 2, 16);
    *row++ = __shfl_xor_sync(~0u, (long long)thread << 40, 5) >> 40;
    *row++ = __ballot_sync(~0u, thread % 4 == 0);
    *row++ = __any_sync(~0u, thread == 40) + 2 * __all_sync(~0u, thread < 40);
    *row++ = __match_any_sync(~0u, thread / 8);
    *row++ = __shfl_sync(thread & 16 ? 0xffff0000 : 0xffff, thread, 0, 16);
    tile[thread] = thread;
    __syncwarp();
    *row++ = tile[thread ^ 31];
    *row++ = __syncthreads_count(thread % 3 == 0);
    atomicMax(&largest, (unsigned long long)thread);
    __syncthreads();
    *row++ = largest;
    *row++ = SQUARES[thread % 4] + __popc(thread) + __clz(thread) + llrint(1000 * cospi(thread / 3.0));
}

struct Table {
    int entries[3000];
};

// An argument of this size is copied with a call of `memcpy`.
extern "C" __global__ void look_up(int* results, Table table) {
    results[threadIdx.x] = table.entries[1000 * threadIdx.x];
}
