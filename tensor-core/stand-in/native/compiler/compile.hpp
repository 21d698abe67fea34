// Compiling a program with g++ into a shared object, which is kept under the hash of all that went into it.
#pragma once

#include <ftw.h>

#include "rewrite.hpp"

namespace stand_in {

constexpr const char* IMAGE_PREFIX = "stand-in image ";

struct File {
    std::string name, text;
};

struct Expression {
    std::string text, lowered;
};

struct Source {
    File main;
    std::vector<File> headers;
    std::vector<Expression> expressions;
    Strings options;
};

// As with mangling, the expression itself does not name the kernel.
inline std::string lowered_name(const std::string& expression) { return "lowered " + expression; }

inline std::string object_path(const std::string& key) { return own_folder() + "/kernels/" + key + ".so"; }

inline std::string key_of(const Source& source) {
    std::string all = source.main.name + '\0' + source.main.text;
    for (const File& header : source.headers) all += '\0' + header.name + '\0' + header.text;
    for (const Expression& expression : source.expressions) all += '\1' + expression.text;
    for (const std::string& option : source.options) all += '\2' + option;
    return std::to_string(std::hash<std::string>()(all));
}

inline std::string quoted(const std::string& text) {
    std::string literal = "\"";
    for (char letter : text) {
        if (letter == '"' || letter == '\\') literal += '\\';
        literal += letter == '\n' ? ' ' : letter;
    }
    return literal + '"';
}

inline std::string table_entry(const std::string& function, const std::string& name) {
    return "::stand_in::describe<" + function + ">(" + quoted(name) + "),\n";
}

inline Strings compiler_command(const Source& source, std::initializer_list<std::string> words) {
    Strings command = {"g++", "-std=c++17", "-pipe", "-fno-exceptions", "-fno-rtti", "-fdiagnostics-plain-output"};
    command.insert(command.end(), source.options.begin(), source.options.end());
    command.insert(command.end(), words);
    return command;
}

// Gives C++ with the prelude before it and the table of kernels after it, or nothing.
inline std::string translate(const Source& source, const std::string& scratch, std::string& log) {
    std::string main =
        "#line 1 " + quoted(source.main.name) + "\n" + source.main.text +
        "\nextern \"C\" [[gnu::visibility(\"default\")]] const ::stand_in::Kernel stand_in_kernels[] = {\n";
    for (const auto& [text, lowered] : source.expressions) main += table_entry(text, lowered);
    bool is_written = write_file(scratch + "/main.cu", main);
    for (const File& header : source.headers)
        is_written &= write_file(scratch + "/include/" + header.name, header.text);
    Strings command = compiler_command(
        source, {"-E", "-nostdinc", "-I" + scratch + "/include", "-include", own_folder() + "/prelude/prelude.hpp",
                 "-xc++", scratch + "/main.cu", "-o", scratch + "/main.ii"});
    if (!is_written || !run_program(command, log)) return "";

    std::string text = read_file(scratch + "/main.ii");
    rewrite_launch_bounds(text);
    rewrite_shared(text);
    for (const std::string& name : take_kernels(text)) text += table_entry(name, name);
    return text + "{}};\n";
}

inline bool build(const Source& source, const std::string& scratch, std::string& log) {
    std::string text = translate(source, scratch, log), object = scratch + "/main.o";
    // The optimiser may inline, but must not move a load to where the kernel would not have made it.
    Strings compile = compiler_command(
        source, {"-c",
                 "-O1",
                 "-g1",
                 "-fno-tree-loop-im",
                 "-fno-strict-aliasing",
                 "-fno-math-errno",
                 "-fPIC",
                 "-fno-plt",
                 "-fvisibility=hidden",
                 "-fno-threadsafe-statics",
                 "-fno-stack-protector",
                 "-fno-asynchronous-unwind-tables",
                 "-Werror=return-type",
                 "-Wno-attributes",
                 "-Wno-psabi",
                 "-fsanitize=thread,bounds-strict,alignment,integer-divide-by-zero,shift-exponent,float-cast-overflow",
                 "-fno-sanitize-recover=all",
                 "--param=tsan-instrument-func-entry-exit=0",
                 scratch + "/main.ii",
                 "-o",
                 object});
    Strings link = {"g++",
                    "-shared",
                    "-nostdlib",
                    "-fno-use-linker-plugin",
                    "-Wl,-z,defs,--wrap=memcpy,--wrap=memset",
                    object,
                    own_folder() + "/libstand_in.so",
                    "-l:libm.so.6",
                    "-lgcc",
                    "-o",
                    scratch + "/main.so"};
    return !text.empty() && write_file(scratch + "/main.ii", text) && run_program(compile, log) &&
           run_program(link, log);
}

// Gives the key of the shared object, or nothing. Several threads and processes may compile the same source at once.
inline std::string compile(const Source& source, std::string& log) {
    std::string key = key_of(source), path = object_path(key), scratch = own_folder() + "/kernels/scratch-XXXXXX";
    if (access(path.c_str(), R_OK) == 0) return key;
    mkdir((own_folder() + "/kernels").c_str(), 0777);
    if (!mkdtemp(scratch.data())) return log += scratch + ": " + strerror(errno), "";
    bool is_built = build(source, scratch, log) && rename((scratch + "/main.so").c_str(), path.c_str()) == 0;
    auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) { return remove(entry); };
    nftw(scratch.c_str(), remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return is_built ? key : "";
}

}  // namespace stand_in
