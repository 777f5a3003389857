#pragma once

#include <cstddef>
#include <string_view>

// The patterns by which byte-level BPE splits valid UTF-8 into words, which merges never cross.
// They are matched by hand: in linear time, and with the character classes of `tokenizers`.
namespace lockstep {

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

size_t end_of_gpt2_word(std::string_view text, size_t start);
// Qwen's pattern is this one with `most_digits` 1 for 3.
size_t end_of_llama3_word(std::string_view text, size_t start, int most_digits);

}  // namespace lockstep
