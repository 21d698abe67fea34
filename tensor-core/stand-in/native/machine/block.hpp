// Running a grid. Blocks run in turn, and so do their threads. A thread keeps a stack to itself only while it waits
// for others, so a kernel that never waits is a plain loop.
#pragma once

#include "fault.hpp"
#include "heap.hpp"
#include "module.hpp"

namespace stand_in {

struct Triple {
    unsigned x, y, z;
    uint64_t product() const { return uint64_t(x) * y * z; }
};

constexpr unsigned MOST_DYNAMIC_SHARED = 227 << 10, MOST_PARAMETER_BYTES = 32764;

// The prelude declares these under CUDA's names.
#pragma GCC visibility push(default)
extern "C" {
Triple stand_in_thread_index, stand_in_block_index, stand_in_block_size, stand_in_grid_size;
alignas(16) char stand_in_dynamic_shared[MOST_DYNAMIC_SHARED + 4096];
}
#pragma GCC visibility pop

struct Thread {
    Triple index;
    void* fiber;
    // Its part in a meeting of the warp.
    Meeting meeting;
    unsigned mask, source;
    uint64_t value, result;
    const void* site;
};

struct Warp {
    unsigned living, waiting;
};

struct Launch {
    const Function* function;
    Module* module;
    // Copies of the arguments, which a kernel may read like constants.
    alignas(64) char parameters[MOST_PARAMETER_BYTES];
    std::vector<void*> arguments;
    void* host;
    unsigned thread_count, started, finished, stacks_used;
    unsigned at_barrier, barrier_votes, barrier_result;
    Thread threads[MOST_THREADS];
    Warp warps[MOST_THREADS / 32];
    // A ring of the threads whose wait is over.
    unsigned ready[MOST_THREADS], ready_first, ready_end;
    Region dynamic_shared{stand_in_dynamic_shared, sizeof stand_in_dynamic_shared};
};

inline Launch launch;

inline std::string to_text(Triple triple) {
    return "(" + std::to_string(triple.x) + ", " + std::to_string(triple.y) + ", " + std::to_string(triple.z) + ")";
}

// Ends the launch from inside a kernel. `site` is a return address in it, or null.
[[noreturn, gnu::cold]] inline void fault(Status status, const std::string& what, const void* site) {
    std::string message = what + "\n  in thread " + to_text(stand_in_thread_index) + " of block " +
                          to_text(stand_in_block_index) + " of `" + launch.function->kernel->name + "`";
    char offset[32];
    snprintf(offset, sizeof offset, "%#zx", uintptr_t(site) - 1 - launch.module->base);
    std::string lines;
    if (site && run_program({"addr2line", "-Cfips", "-e", launch.module->path, offset}, lines))
        message += "\n  " + lines;
    record_fault(status, message);
    void* abandoned;
    switch_fiber(&abandoned, launch.host);
    __builtin_unreachable();
}

inline void become(unsigned thread) {
    order.thread = thread;
    stand_in_thread_index = launch.threads[thread].index;
}

inline void wake(unsigned thread) { launch.ready[launch.ready_end++ % MOST_THREADS] = thread; }

inline void leave_warp();
inline void run_threads();

[[noreturn, gnu::cold]] inline void report_deadlock() {
    unsigned waiting = launch.thread_count - launch.finished, first = 0;
    while (!(launch.warps[first / 32].living >> first % 32 & 1)) first++;
    become(first);
    fault(LAUNCH_FAILED,
          "threads wait for ever: " + std::to_string(launch.at_barrier) + " at a barrier and " +
              std::to_string(waiting - launch.at_barrier) + " for their warp, while " +
              std::to_string(launch.finished) + " have returned",
          launch.threads[first].site);
}

// Saves this fiber, and goes on with a woken thread, else with a new one, else with the host.
inline void yield(void** save) {
    if (launch.ready_first != launch.ready_end) {
        become(launch.ready[launch.ready_first++ % MOST_THREADS]);
        switch_fiber(save, launch.threads[order.thread].fiber);
    } else if (launch.started < launch.thread_count) {
        switch_fiber(save, stacks.prepare(launch.stacks_used++, run_threads));
    } else if (launch.finished == launch.thread_count) {
        switch_fiber(save, launch.host);
    } else {
        report_deadlock();
    }
}

inline void wait(const void* site) {
    Thread& thread = launch.threads[order.thread];
    thread.site = site;
    yield(&thread.fiber);
}

// The body of every fiber.
inline void run_threads() {
    while (launch.started < launch.thread_count) {
        become(launch.started++);
        launch.function->kernel->run(launch.arguments.data());
        launch.finished++;
        leave_warp();
    }
    void* finished;
    yield(&finished);
}

// Waits for the whole block, and gives the number of threads that voted.
EXPORT int stand_in_barrier(bool vote) {
    launch.barrier_votes += vote;
    if (++launch.at_barrier < launch.thread_count) {
        wait(__builtin_return_address(0));
        return launch.barrier_result;
    }
    launch.barrier_result = launch.barrier_votes;
    launch.at_barrier = launch.barrier_votes = 0;
    order.last_barrier = order.tick();
    for (unsigned thread = 0; thread < launch.thread_count; thread++) {
        if (thread != order.thread) wake(thread);
    }
    return launch.barrier_result;
}

EXPORT void stand_in_launch_bounds(unsigned most_threads) {
    if (launch.thread_count > most_threads) fault(LAUNCH_FAILED, "the block is larger than its launch bounds", nullptr);
}

inline void run_block(unsigned dynamic_shared) {
    launch.dynamic_shared.horizon = order.block_start = order.tick();
    launch.dynamic_shared.mark(launch.dynamic_shared.start, dynamic_shared, ALLOCATED);
    launch.module->begin_block();
    launch.started = launch.finished = launch.stacks_used = 0;
    for (unsigned first = 0; first < launch.thread_count; first += 32) {
        unsigned lanes = launch.thread_count - first;
        launch.warps[first / 32] = {lanes >= 32 ? ~0u : (1u << lanes) - 1, 0};
    }
    yield(&launch.host);
}

inline void run_grid(const Function& function, Triple grid, Triple block, unsigned dynamic_shared, void** arguments) {
    launch.function = &function;
    launch.module = function.module;
    launch.arguments.clear();
    for (size_t index = 0; index < function.kernel->parameter_count; index++) {
        char* copy = launch.parameters + function.offset_of(index);
        launch.arguments.push_back(memcpy(copy, arguments[index], function.kernel->parameters[index].size));
    }
    launch.thread_count = block.product();
    stand_in_grid_size = grid;
    stand_in_block_size = block;
    for (unsigned thread = 0; thread < launch.thread_count; thread++) {
        launch.threads[thread].index = {thread % block.x, thread / block.x % block.y, thread / block.x / block.y};
    }
    heap.region.horizon = order.tick();
    for (uint64_t index = 0; index < grid.product() && !sticky_fault; index++) {
        stand_in_block_index = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y),
                                unsigned(index / grid.x / grid.y)};
        run_block(dynamic_shared);
    }
    launch.dynamic_shared.mark(launch.dynamic_shared.start, dynamic_shared, 0);
}

}  // namespace stand_in
