#include "checkpoint/carried.h"

#include <algorithm>

#include "models/model.h"
#include "runtime/staging.h"

namespace lockstep {
namespace {

bool lies_plainly(const StoredTensor& tensor) { return tensor.strides.empty() && !tensor.packing; }

}  // namespace

CarriedTensors::CarriedTensors(const fs::path& weights) : source_(weights) {
  for (const auto& [name, tensor] : source_.entries()) {
    if (is_carried(name))
      declarations_.push_back({name, tensor.shape, lies_plainly(tensor) ? tensor.dtype : "F32"});
  }
  std::ranges::stable_sort(declarations_, std::greater{},
                           [](auto& one) { return element_bytes(one.dtype); });
}

void CarriedTensors::append(const SafetensorsWriter::Declaration& tensor,
                            SafetensorsWriter& writer) const {
  const StoredTensor& stored = source_.at(tensor.name);
  const int64_t size = element_bytes(tensor.dtype);
  std::vector<float> room(2 * std::min(staging_values, stored.count));  // for the widest type
  for (int64_t done = 0; done < stored.count; done += staging_values) {
    const int64_t count = std::min(staging_values, stored.count - done);
    lies_plainly(stored) ? stored.file->read(stored.offset + done * size, room.data(), count * size)
                         : source_.read(tensor.name, done, std::span(room).first(count));
    writer.append_bytes(room.data(), count * size);
    progress::beat();
  }
}

void CarriedTensors::save(const fs::path& file) const {
  SafetensorsWriter writer(file, declarations_);
  for (const auto& tensor : declarations_) append(tensor, writer);
  writer.commit();
}

}  // namespace lockstep
