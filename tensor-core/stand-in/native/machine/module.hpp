// A compiled module: a shared object, its kernels and its `__shared__` variables.
#pragma once

#include <elf.h>
#include <link.h>

#include "../interface.hpp"
#include "region.hpp"

namespace stand_in {

struct Module;

struct Function {
    Module* module;
    const Kernel* kernel;
    unsigned most_dynamic_shared = 48 << 10;

    // Where a parameter starts among the others. One past the last gives their end.
    size_t offset_of(size_t index) const {
        size_t offset = 0;
        for (size_t earlier = 0; earlier < index; earlier++) {
            offset = round_up(offset + kernel->parameters[earlier].size, kernel->parameters[earlier + 1].alignment);
        }
        return offset;
    }
};

struct Span {
    uintptr_t start = 0;
    size_t size = 0;
};

struct Module {
    std::string path;
    uintptr_t base = 0;
    std::vector<Function> functions;
    std::vector<Span> shared_variables;
    // The object's zero-filled section, which holds the shared variables. Constants lie between `base` and it.
    Region shared;
    uintptr_t constants_end = 0;

    bool load(const std::string& file) {
        void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
        link_map* map;
        if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return false;
        path = file;
        base = map->l_addr;
        auto kernel = static_cast<const Kernel*>(dlsym(library, "stand_in_kernels"));
        for (; kernel && kernel->name; kernel++) functions.push_back({this, kernel});
        read_sections(read_file(file).data());
        return true;
    }

    bool holds_constant(uintptr_t address) const { return base <= address && address < constants_end; }

    // Shared memory does not outlive a block, but the static variables that stand for it do.
    void begin_block() {
        shared.horizon = order.block_start;
        for (Span variable : shared_variables) shared.mark(variable.start, variable.size, ALLOCATED);
    }

private:
    void read_sections(const char* image) {
        auto header = reinterpret_cast<const Elf64_Ehdr*>(image);
        auto sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
        for (auto section = sections; section != sections + header->e_shnum; section++) {
            if (section->sh_type == SHT_NOBITS) {
                shared = Region(reinterpret_cast<void*>(base + section->sh_addr), section->sh_size + SHARED_ALIGNMENT);
            } else if (section->sh_flags & SHF_ALLOC) {
                constants_end = base + section->sh_addr + section->sh_size;
            } else if (section->sh_type == SHT_SYMTAB) {
                auto symbol = reinterpret_cast<const Elf64_Sym*>(image + section->sh_offset);
                for (auto end = symbol + section->sh_size / sizeof *symbol; symbol != end; symbol++) {
                    bool is_shared = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT &&
                                     shared.holds(base + symbol->st_value) && symbol->st_value % SHARED_ALIGNMENT == 0;
                    if (is_shared) shared_variables.push_back({base + symbol->st_value, symbol->st_size});
                }
            }
        }
    }
};

}  // namespace stand_in
