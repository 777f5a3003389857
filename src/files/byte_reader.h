#pragma once

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "files/files.h"

namespace lockstep {

// Reads on through a part of a little-endian binary file, and never past that part's end.
class ByteReader {
 public:
  ByteReader(const InputFile& file, int64_t first, int64_t end)
      : file_(file), at_(first), end_(std::min(end, file.size())) {}

  int64_t position() const { return at_; }

  void skip(int64_t count) {
    if (at_ < 0 || count < 0 || at_ > end_ || count > end_ - at_) {
      fail("the file is truncated or damaged");
    }
    at_ += count;
  }

  // Valid until the next call.
  std::string_view bytes(int64_t count) {
    const int64_t first = at_;
    skip(count);
    if (first < buffer_start_ || at_ > buffer_start_ + std::ssize(buffer_)) {
      buffer_start_ = first;
      buffer_.resize(std::max(count, std::min(buffer_bytes, end_ - first)));
      file_.read(first, buffer_.data(), std::ssize(buffer_));
    }
    return std::string_view(buffer_).substr(first - buffer_start_, count);
  }

  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("{}: byte {}: {}", file_.path().string(), at_, cause);
  }

 private:
  static constexpr int64_t buffer_bytes = 4096;

  const InputFile& file_;
  int64_t at_;
  int64_t end_;
  std::string buffer_;
  int64_t buffer_start_ = 0;
};

}  // namespace lockstep
