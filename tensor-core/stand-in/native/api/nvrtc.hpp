// NVRTC's programs. A cubin is a line of text that names the compiled shared object.
#pragma once

#include "../compiler/compile.hpp"
#include "counts.hpp"

namespace stand_in {

enum CompilerStatus {
    COMPILED = 0,
    INVALID_INPUT = 3,
    INVALID_OPTION = 5,
    COMPILATION = 6,
    TOO_LATE = 8,
    TOO_EARLY = 9,
    UNKNOWN_NAME = 10
};

struct Program {
    Source source;
    std::string log, image;
    bool has_cubin = false;
};

constexpr int ARCHITECTURES[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

EXPORT CompilerStatus nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, COMPILED; }
EXPORT CompilerStatus nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), COMPILED; }
EXPORT CompilerStatus nvrtcGetSupportedArchs(int* all) {
    return memcpy(all, ARCHITECTURES, sizeof ARCHITECTURES), COMPILED;
}
EXPORT const char* nvrtcGetErrorString(int status) { return status ? "NVRTC_ERROR (emulated)" : "NVRTC_SUCCESS"; }

EXPORT CompilerStatus nvrtcCreateProgram(Program** result, const char* text, const char* name, int header_count,
                                         const char** headers, const char** header_names) {
    if (!text) return INVALID_INPUT;
    Source source{{name && *name ? name : "default_program", text}, {}, {}, {}};
    for (int index = 0; index < header_count; index++) {
        // Headers become files in a scratch folder, which they must not leave.
        if (strstr(header_names[index], "..")) return INVALID_INPUT;
        source.headers.push_back({header_names[index], headers[index]});
    }
    *result = new Program{source, "", ""};
    return COMPILED;
}

EXPORT CompilerStatus nvrtcDestroyProgram(Program** program) {
    delete *program;
    return *program = nullptr, COMPILED;
}

EXPORT CompilerStatus nvrtcAddNameExpression(Program* program, const char* expression) {
    if (!program->image.empty()) return TOO_LATE;
    program->source.expressions.push_back({expression, lowered_name(expression)});
    return COMPILED;
}

EXPORT CompilerStatus nvrtcGetLoweredName(Program* program, const char* expression, const char** result) {
    if (program->image.empty()) return TOO_EARLY;
    for (const auto& [text, lowered] : program->source.expressions) {
        if (text == expression) return *result = lowered.c_str(), COMPILED;
    }
    return UNKNOWN_NAME;
}

// Only macros, the language's version and the kind of target matter here. The real compiler judges the other options.
EXPORT CompilerStatus nvrtcCompileProgram(Program* program, int option_count, const char** options) {
    counts.compilations++;
    // Like NVIDIA's compiler, g++ then fuses what it can.
    bool fuses = setting("TAPEWORKS_STAND_IN_FUSES", 1) && __builtin_cpu_supports("fma");
    program->source.options = fuses ? Strings{"-mfma", "-ffp-contract=fast", "-fexpensive-optimizations"} : Strings{"-ffp-contract=off"};
    for (int index = 0; index < option_count; index++) {
        std::string option = options[index], value = option.substr(option.find('=') + 1);
        auto is = [&](const char* start) { return option.rfind(start, 0) == 0; };
        if (!is("-")) return INVALID_OPTION;
        if (is("-D")) program->source.options.push_back(option);
        if (is("--define-macro=")) program->source.options.push_back("-D" + value);
        if (is("--std=") || is("-std=")) program->source.options.push_back("-std=" + value);
        if (is("--gpu-architecture=") || is("-arch=")) program->has_cubin = value.rfind("sm_", 0) == 0;
    }
    std::string key = compile(program->source, program->log);
    if (key.empty()) return COMPILATION;
    program->image = IMAGE_PREFIX + key;
    return COMPILED;
}

inline CompilerStatus copy_text(const std::string& text, char* to) {
    return memcpy(to, text.c_str(), text.size() + 1), COMPILED;
}

EXPORT CompilerStatus nvrtcGetProgramLogSize(Program* program, size_t* size) {
    return *size = program->log.size() + 1, COMPILED;
}
EXPORT CompilerStatus nvrtcGetProgramLog(Program* program, char* log) { return copy_text(program->log, log); }
EXPORT CompilerStatus nvrtcGetPTXSize(Program* program, size_t* size) {
    return *size = program->image.size() + 1, COMPILED;
}
EXPORT CompilerStatus nvrtcGetPTX(Program* program, char* image) { return copy_text(program->image, image); }

// As with NVIDIA's compiler, a virtual target gives an empty cubin and no error.
EXPORT CompilerStatus nvrtcGetCUBINSize(Program* program, size_t* size) {
    return *size = program->has_cubin ? program->image.size() + 1 : 0, COMPILED;
}

EXPORT CompilerStatus nvrtcGetCUBIN(Program* program, char* image) {
    return program->has_cubin ? copy_text(program->image, image) : COMPILED;
}

}  // namespace stand_in
