// Shuffles, votes and `__syncwarp`. Lanes do not run in step, and only the last of these orders their memory.
#pragma once

#include "block.hpp"

namespace stand_in {

template <class Visit>
void for_each_lane(unsigned lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

// Holds the meeting that lane `caller` of the running warp waits for, if all its living lanes have come.
inline bool try_meeting(unsigned caller) {
    unsigned first = order.thread & ~31u;
    Warp& warp = launch.warps[first / 32];
    Thread* lanes = launch.threads + first;
    const unsigned mask = lanes[caller].mask, present = mask & warp.living;
    const Meeting meeting = lanes[caller].meeting;
    if (present & ~warp.waiting) return false;
    bool do_all_agree = true;
    unsigned ballot = 0;
    for_each_lane(present, [&](unsigned lane) {
        do_all_agree &= lanes[lane].mask == mask && lanes[lane].meeting == meeting;
        ballot |= unsigned(lanes[lane].value != 0) << lane;
    });
    if (!do_all_agree) return false;

    Stamp time = order.tick();
    warp.waiting &= ~present;
    for_each_lane(present, [&](unsigned lane) {
        Thread& thread = lanes[lane];
        if (meeting == Meeting::Sync) {
            order.last_warp_sync[first + lane] = time;
        } else if (meeting == Meeting::Ballot) {
            thread.result = ballot;
        } else if (meeting == Meeting::Match) {
            thread.result = 0;
            for_each_lane(present, [&](unsigned other) {
                thread.result |= unsigned(lanes[other].value == thread.value) << other;
            });
        } else if (present >> thread.source & 1) {
            thread.result = lanes[thread.source].value;
        } else {
            become(first + lane);
            fault(LAUNCH_FAILED, "a shuffle from the absent lane " + std::to_string(thread.source), thread.site);
        }
        if (first + lane != order.thread) wake(first + lane);
    });
    return true;
}

// Nobody waits for a lane that has returned.
inline void leave_warp() {
    Warp& warp = launch.warps[order.thread / 32];
    warp.living &= ~(1u << order.thread % 32);
    for_each_lane(warp.waiting, [&](unsigned lane) {
        if (warp.waiting >> lane & 1) try_meeting(lane);
    });
}

EXPORT uint64_t stand_in_meet(Meeting meeting, unsigned mask, uint64_t value, unsigned source) {
    Thread& thread = launch.threads[order.thread];
    unsigned lane = order.thread % 32;
    thread.site = __builtin_return_address(0);
    if (!(mask >> lane & 1)) fault(LAUNCH_FAILED, "a lane is missing from its own mask", thread.site);
    thread.meeting = meeting;
    thread.mask = mask;
    thread.value = value;
    thread.source = source;
    launch.warps[order.thread / 32].waiting |= 1u << lane;
    if (!try_meeting(lane)) wait(thread.site);
    return thread.result;
}

}  // namespace stand_in
