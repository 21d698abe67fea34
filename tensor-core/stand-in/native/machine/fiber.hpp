// Stacks for the threads of a block, and the switch between them.
#pragma once

#include "../system.hpp"

// Saves the callee-saved registers and the stack pointer, and continues where `resume` was saved.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(void** save, void* resume);
asm(R"(
    .pushsection .text
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace stand_in {

constexpr unsigned MOST_THREADS = 1024;

class Stacks {
public:
    bool holds(uintptr_t address) const { return address - uintptr_t(start) < MOST_THREADS * SIZE; }

    // A fiber on stack `index` that will call `body`, which must not return.
    void* prepare(unsigned index, void (*body)()) {
        for (; guarded <= index; guarded++) mprotect(start + guarded * SIZE, PAGE, PROT_NONE);
        // Staggered tops do not all fall into one set of the cache.
        void** top = reinterpret_cast<void**>(start + (index + 1) * SIZE - index % 16 * 256);
        top[-1] = nullptr;
        top[-2] = reinterpret_cast<void*>(body);
        return top - 2 - SAVED_REGISTERS;
    }

private:
    static constexpr size_t PAGE = 4096, SIZE = 33 * PAGE, SAVED_REGISTERS = 6;
    char* start = static_cast<char*>(reserve(MOST_THREADS * SIZE));
    unsigned guarded = 0;
};

inline Stacks stacks;

}  // namespace stand_in
