// TFRecord framing around Protocol Buffers. The field numbers are those of TensorBoard's
// event.proto and summary.proto.
#include "formats/event_file.h"

#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <cmath>

namespace lockstep {
namespace {

enum class Wire { varint = 0, eight_bytes = 1, delimited = 2, four_bytes = 5 };

template <class Number>
std::string little_endian(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string wire_field(int number, Wire wire, const std::string& value) {
  return varint(number << 3 | static_cast<int>(wire)) +
         (wire == Wire::delimited ? varint(value.size()) : "") + value;
}

std::string with_masked_crc32c(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xa282ead8);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
fs::path new_event_path(const fs::path& folder) {
  make_folder(folder);
  return folder / fmt::format("events.out.tfevents.{:.6f}.lockstep", seconds_since_1970());
}

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(new_event_path(folder)) {
  constexpr int file_version = 3, session_log = 7, status = 1, start = 1;
  append(0, wire_field(file_version, Wire::delimited, "brain.Event:2"));
  append(first_step,
         wire_field(session_log, Wire::delimited, wire_field(status, Wire::varint, varint(start))));
}

void EventFile::add(int64_t step, std::span<const Scalar> scalars) {
  constexpr int summary = 5, value = 1, tag = 1, simple_value = 2;
  std::string values;
  for (const auto& [name, number] : scalars) {
    if (!std::isfinite(number)) continue;
    values += wire_field(
        value, Wire::delimited,
        wire_field(tag, Wire::delimited, name) +
            wire_field(simple_value, Wire::four_bytes, little_endian(static_cast<float>(number))));
  }
  append(step, wire_field(summary, Wire::delimited, values));
}

void EventFile::append(int64_t step, const std::string& content) {
  constexpr int wall_time = 1, step_number = 2;
  const std::string event =
      wire_field(wall_time, Wire::eight_bytes, little_endian(seconds_since_1970())) +
      wire_field(step_number, Wire::varint, varint(step)) + content;
  file_.append(with_masked_crc32c(little_endian(uint64_t{event.size()})) +
               with_masked_crc32c(event));
}

}  // namespace lockstep
