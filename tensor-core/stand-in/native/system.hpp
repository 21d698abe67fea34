// Files, address space and child processes.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace stand_in {

using Strings = std::vector<std::string>;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

inline int setting(const char* variable, int usual) {
    const char* text = getenv(variable);
    return text ? atoi(text) : usual;
}

// Zeroed address space, which takes memory only where it is touched.
inline void* reserve(size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        perror("CUDA stand-in: reserving address space");
        abort();
    }
    // Huge pages would make resident memory grow in leaps, which a leak test would see.
    madvise(start, bytes, MADV_NOHUGEPAGE);
    return start;
}

// Reads to the end and closes the descriptor.
inline std::string drain(int descriptor) {
    std::string text;
    char chunk[1 << 14];
    for (ssize_t count; (count = read(descriptor, chunk, sizeof chunk)) != 0;) {
        if (count < 0 && errno != EINTR) break;
        if (count > 0) text.append(chunk, count);
    }
    close(descriptor);
    return text;
}

inline std::string read_file(const std::string& path) { return drain(open(path.c_str(), O_RDONLY | O_CLOEXEC)); }

// Also makes the folders that lead to the file.
inline bool write_file(const std::string& path, const std::string& text) {
    for (size_t slash = 0; (slash = path.find('/', slash + 1)) != path.npos;) {
        mkdir(path.substr(0, slash).c_str(), 0777);
    }
    FILE* file = fopen(path.c_str(), "we");
    if (!file) return false;
    bool is_whole = fwrite(text.data(), 1, text.size(), file) == text.size();
    return fclose(file) == 0 && is_whole;
}

// Runs a program, without a shell, and adds what it prints to `log`.
inline bool run_program(const Strings& words, std::string& log) {
    std::vector<char*> arguments;
    for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int output : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], output);
    pid_t child;
    int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    log += drain(ends[0]);
    if (error) {
        log += words[0] + ": " + strerror(error) + "\n";
        return false;
    }
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status == 0;
}

// The folder of this library, which also holds the prelude and the compiled kernels.
inline std::string own_folder() {
    const char* folder = getenv("TAPEWORKS_STAND_IN");
    return folder ? folder : ".";
}

}  // namespace stand_in
