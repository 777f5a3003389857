// TFRecord framing around Protocol Buffers. The field numbers are those of TensorBoard's
// event.proto and summary.proto.
#include "formats/event_file.h"

#include <fmt/format.h>
#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <chrono>
#include <cmath>

#include "core/error.h"

namespace lockstep {
namespace {

using Message = google::protobuf::UnknownFieldSet;  // fields by number, with no generated code

template <class Number>
std::string little_endian(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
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

std::string serialized(const Message& message) {
  std::string bytes;
  if (!message.SerializeToString(&bytes)) throw RunError("cannot encode a TensorBoard event");
  return bytes;
}

// An Event whose one field besides the time and the step is `content`.
std::string event_record(int64_t step, int field, const std::string& content) {
  constexpr int wall_time = 1, step_number = 2;
  Message event;
  event.AddFixed64(wall_time, std::bit_cast<uint64_t>(seconds_since_1970()));
  event.AddVarint(step_number, step);
  event.AddLengthDelimited(field, content);
  const std::string bytes = serialized(event);
  return with_masked_crc32c(little_endian(uint64_t{bytes.size()})) + with_masked_crc32c(bytes);
}

}  // namespace

EventFile::EventFile(const fs::path& folder, int64_t first_step) : file_(new_event_path(folder)) {
  constexpr int file_version = 3, session_log = 7, status = 1, start = 1;
  Message session;
  session.AddVarint(status, start);
  file_.append(event_record(0, file_version, "brain.Event:2"));
  file_.append(event_record(first_step, session_log, serialized(session)));
}

void EventFile::add(int64_t step, std::span<const Scalar> scalars) {
  constexpr int summary = 5, value = 1, tag = 1, simple_value = 2;
  Message values;
  for (const auto& [name, number] : scalars) {
    if (!std::isfinite(number)) continue;
    Message scalar;
    scalar.AddLengthDelimited(tag, name);
    scalar.AddFixed32(simple_value, std::bit_cast<uint32_t>(static_cast<float>(number)));
    values.AddLengthDelimited(value, serialized(scalar));
  }
  file_.append(event_record(step, summary, serialized(values)));
}

}  // namespace lockstep
