// The parts of CUDA C++ that no macro can turn into C++. This works on preprocessed text, as macros may make kernels.
#pragma once

#include "../system.hpp"

namespace stand_in {

inline bool is_in_word(char letter) { return isalnum(static_cast<unsigned char>(letter)) || letter == '_'; }

// The word that ends just before `end`, spaces aside.
inline std::string word_before(const std::string& text, size_t end) {
    while (end > 0 && isspace(static_cast<unsigned char>(text[end - 1]))) end--;
    size_t start = end;
    while (start > 0 && is_in_word(text[start - 1])) start--;
    return text.substr(start, end - start);
}

// The place just after the parenthesis that closes the first one from `from` on.
inline size_t after_parentheses(const std::string& text, size_t from) {
    size_t at = text.find('(', from);
    for (int depth = 0; at < text.size(); at++) {
        depth += (text[at] == '(') - (text[at] == ')');
        if (depth == 0) return at + 1;
    }
    return text.size();
}

// Calls `edit` with the start of each occurrence of a word. The edit must remove it.
template <class Edit>
void for_each_word(std::string& text, const std::string& word, Edit edit) {
    for (size_t at = 0; (at = text.find(word, at)) != text.npos;) {
        bool is_whole = (at == 0 || !is_in_word(text[at - 1])) && !is_in_word(text[at + word.size()]);
        is_whole ? edit(at) : void(at++);
    }
}

// Moves `__launch_bounds__(…)` into the kernel's body, as a check.
inline void rewrite_launch_bounds(std::string& text) {
    const std::string word = "__launch_bounds__";
    for_each_word(text, word, [&](size_t at) {
        size_t end = after_parentheses(text, at), body = text.find_first_of("{;", end);
        if (body != text.npos && text[body] == '{') {
            text.insert(body + 1,
                        "::stand_in::launch_bounds" + text.substr(at + word.size(), end - at - word.size()) + ";");
        }
        text.erase(at, end - at);
    });
}

// `extern __shared__ T name[];` becomes another name for the launch's dynamic shared memory. Other shared variables
// become static.
inline void rewrite_shared(std::string& text) {
    const std::string word = "__shared__";
    for_each_word(text, word, [&](size_t at) {
        std::string before = word_before(text, at);
        size_t brackets = text.find('[', at), end = text.find(';', at);
        if (before == "extern" && brackets < end && end != text.npos) {
            std::string name = word_before(text, brackets);
            size_t name_start = text.rfind(name, brackets), start = text.rfind(before, at);
            std::string type = text.substr(at + word.size(), name_start - at - word.size());
            text.replace(
                start, end - start,
                type + "* const " + name + " = static_cast<decltype(" + name + ")>(::stand_in::dynamic_shared())");
        } else {
            std::string alignment = "__attribute__((aligned(::stand_in::SHARED_ALIGNMENT)))";
            text.replace(at, word.size(), before == "static" ? alignment : "static " + alignment);
        }
    });
}

// Removes `__global__`, and gives the kernels that are `extern "C"`. Others are found only through name expressions.
inline Strings take_kernels(std::string& text) {
    const std::string word = "__global__";
    Strings names;
    for_each_word(text, word, [&](size_t at) {
        size_t declaration = text.find_last_of(";}", at) + 1;
        if (text.find("extern \"C\"", declaration) < at) names.push_back(word_before(text, text.find('(', at)));
        text.erase(at, word.size());
    });
    return names;
}

}  // namespace stand_in
