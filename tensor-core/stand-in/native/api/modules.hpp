// Modules, their functions, and launches.
#pragma once

#include "../compiler/compile.hpp"
#include "context.hpp"

namespace stand_in {

enum FunctionAttribute { MOST_THREADS_IN_BLOCK = 0, MOST_DYNAMIC_SHARED_BYTES = 8, SHARED_CARVEOUT = 9 };

EXPORT Status cuModuleLoadData(Module** result, const char* image) {
    // A shared object has one copy of its variables, so it is loaded once and stays.
    static auto& modules = *new std::map<std::string, Module>;
    ENTER_CONTEXT;
    if (strncmp(image, IMAGE_PREFIX, strlen(IMAGE_PREFIX)) != 0) return INVALID_IMAGE;
    std::string path = object_path(image + strlen(IMAGE_PREFIX));
    Module& module = modules[path];
    if (module.path.empty() && !module.load(path)) return refuse(INVALID_IMAGE, path + " cannot be loaded");
    return *result = &module, SUCCESS;
}

EXPORT Status cuModuleUnload(Module*) { return check_context(); }

EXPORT Status cuModuleGetFunction(Function** result, Module* module, const char* name) {
    ENTER_CONTEXT;
    for (Function& function : module->functions) {
        if (strcmp(function.kernel->name, name) == 0) return *result = &function, SUCCESS;
    }
    return NOT_FOUND;
}

EXPORT Status cuFuncGetParamInfo(const Function* function, size_t index, size_t* offset, size_t* size) {
    ENTER_CONTEXT;
    if (index >= function->kernel->parameter_count) return INVALID_VALUE;
    if (offset) *offset = function->offset_of(index);
    if (size) *size = function->kernel->parameters[index].size;
    return SUCCESS;
}

EXPORT Status cuFuncGetAttribute(int* value, int attribute, const Function* function) {
    ENTER_CONTEXT;
    if (attribute == MOST_THREADS_IN_BLOCK) return *value = MOST_THREADS, SUCCESS;
    if (attribute == MOST_DYNAMIC_SHARED_BYTES) return *value = function->most_dynamic_shared, SUCCESS;
    return refuse(INVALID_VALUE, "the function attribute " + std::to_string(attribute) + " is not modelled");
}

EXPORT Status cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
    ENTER_CONTEXT;
    if (attribute == SHARED_CARVEOUT) return SUCCESS;
    if (attribute != MOST_DYNAMIC_SHARED_BYTES || value > MOST_DYNAMIC_SHARED) return INVALID_VALUE;
    return function->most_dynamic_shared = value, SUCCESS;
}

inline bool fits(Triple size, Triple most) { return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z; }

// A fault in the kernel does not fail this call, but the next.
EXPORT Status cuLaunchKernel(const Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_shared, void*,
                             void** arguments, void** extra) {
    ENTER_CONTEXT;
    if (!function) return INVALID_HANDLE;
    if (extra || (!arguments && function->kernel->parameter_count)) return INVALID_VALUE;
    if (function->offset_of(function->kernel->parameter_count) > MOST_PARAMETER_BYTES) return INVALID_VALUE;
    Triple grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    if (!fits(grid, {INT32_MAX, 65535, 65535}) || !fits(block, {1024, 1024, 64}) || block.product() > MOST_THREADS ||
        dynamic_shared > function->most_dynamic_shared) {
        return refuse(INVALID_VALUE, std::string("`") + function->kernel->name + "` cannot be launched on a grid of " +
                                         to_text(grid) + " with blocks of " + to_text(block) + " and " +
                                         std::to_string(dynamic_shared) + " bytes of dynamic shared memory");
    }
    stand_in_multiply_adds = 0;
    run_grid(*function, grid, block, dynamic_shared, arguments);
    counts.launches++;
    counts.multiply_adds += stand_in_multiply_adds;
    counts.most_multiply_adds = std::max(counts.most_multiply_adds, stand_in_multiply_adds);
    return SUCCESS;
}

}  // namespace stand_in
