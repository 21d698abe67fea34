// The sums of `formula.rs`. A thread takes one voxel in all channels, and a block stays within one sample.

constexpr int SUMS = 5;

struct Plan {
    i64 channels, voxels, channel_step, voxel_step, width, is_sigmoid, is_squared, is_smoothed;
};

// One channel of one voxel: p, t, the surprise at the truth and its derivative by the logarithm.
struct Term {
    T p, surprise, slope;
    bool truth;
};

struct Voxel {
    i64 sample, start, label;
    T top, total;
    bool exists;

    __device__ Voxel(const Plan& plan, const T* logits, const i64* labels) : label(0), top(-infinity()), total(0) {
        i64 blocks = (plan.voxels + blockDim.x - 1) / blockDim.x, voxel = blockIdx.x % blocks * blockDim.x + threadIdx.x;
        sample = blockIdx.x / blocks;
        exists = voxel < plan.voxels;
        start = sample * plan.channels * plan.voxels + voxel * plan.voxel_step;
        if (exists) label = labels[sample * plan.voxels + voxel];
        if (!exists || plan.is_sigmoid) return;
        for (i64 channel = 0; channel < plan.channels; ++channel) top = larger(top, logits[at(plan, channel)]);
        for (i64 channel = 0; channel < plan.channels; ++channel) total += exp(logits[at(plan, channel)] - top);
    }

    __device__ i64 at(const Plan& plan, i64 channel) const { return start + channel * plan.channel_step; }

    __device__ Term term(const Plan& plan, const T* logits, const u8* members, i64 channel, T gamma) const {
        bool truth = members ? members[channel * plan.width + smaller(label, plan.width - 1)] != 0 : label == channel + (plan.channels == 1);
        T logit = logits[at(plan, channel)], p = plan.is_sigmoid ? sigmoid(logit) : exp(logit - top) / total;
        T surprise = plan.is_sigmoid ? log_add_exp(truth ? -logit : logit, T(0)) : log(total) - (logit - top);
        if (gamma == 0) return {p, surprise, -1, truth};
        T chance = plan.is_sigmoid && !truth ? 1 - p : p, rest = -expm1(-surprise), focus = exp(gamma * log(rest));
        T steepness = rest > 0 && chance > 0 ? chance * surprise / rest : chance;
        return {p, focus * surprise, -focus * (1 + gamma * steepness), truth};
    }
};

// `totals` starts at 0.
extern "C" __global__ void sums(f64* totals, const T* logits, const i64* labels, const u8* members, Plan plan, T gamma) {
    Voxel voxel(plan, logits, labels);
#pragma unroll 1
    for (i64 channel = 0; channel < plan.channels; ++channel) {
        Term term = voxel.exists ? voxel.term(plan, logits, members, channel, gamma) : Term{0, 0, 0, false};
        auto add = [&](int index, T value) {
            f64 sum = block_sum(f64(value));
            if (threadIdx.x == 0) atomicAdd(totals + (voxel.sample * plan.channels + channel) * SUMS + index, sum);
        };
        add(0, term.truth ? term.p : T(0));
        add(1, plan.is_squared ? term.p * term.p : term.p);
        add(2, term.truth ? term.surprise : T(0));
        add(3, (plan.is_sigmoid ? !term.truth : plan.is_smoothed != 0) ? term.surprise : T(0));
        add(4, T(term.truth));
    }
}

// Replaces the logits by their gradients.
extern "C" __global__ void slopes(T* logits, const T* cotangent, const i64* labels, const u8* members, Plan plan, T gamma) {
    Voxel voxel(plan, logits, labels);
    if (!voxel.exists) return;
    // For a softmax this is the derivative by ln p, and for a sigmoid the gradient itself.
    auto slope = [&](i64 channel, const Term& term) {
        const T* of = cotangent + (voxel.sample * plan.channels + channel) * SUMS;
        T by_p = (plan.is_squared ? 2 * term.p * of[1] : of[1]) + (term.truth ? of[0] : T(0));
        T by_log_p = term.p * by_p + (term.truth ? of[2] * term.slope : T(0)), other = of[3] * term.slope;
        if (plan.is_sigmoid) return by_log_p * (1 - term.p) - (term.truth ? T(0) : other * term.p);
        return plan.is_smoothed ? by_log_p + other : by_log_p;
    };
    T total = 0;
#pragma unroll 1
    for (i64 channel = 0; !plan.is_sigmoid && channel < plan.channels; ++channel) {
        total += slope(channel, voxel.term(plan, logits, members, channel, gamma));
    }
#pragma unroll 1
    for (i64 channel = 0; channel < plan.channels; ++channel) {
        Term term = voxel.term(plan, logits, members, channel, gamma);
        logits[voxel.at(plan, channel)] = slope(channel, term) - term.p * total;
    }
}
