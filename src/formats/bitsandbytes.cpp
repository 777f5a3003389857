#include "formats/bitsandbytes.h"

#include "core/error.h"
#include "core/tensor.h"
#include "files/json.h"
#include "files/utf8.h"

namespace lockstep {

struct Packing {
  int64_t block = 0;
  StoredTensor levels;
  StoredTensor scales;
  // Without a block of their own, the scales are plain.
  int64_t nested_block = 0;
  StoredTensor nested_levels;
  StoredTensor nested_scales;
  float offset = 0;
};

namespace {

constexpr std::string_view state_mark = ".quant_state.bitsandbytes__";
constexpr int64_t most_state_bytes = 4096;

template <class T>
std::vector<T> raw_values(const StoredTensor& tensor, int64_t first, int64_t end) {
  std::vector<T> values(end - first);
  constexpr int64_t size = sizeof(T);
  tensor.file->read(tensor.offset + first * size, values.data(), (end - first) * size);
  return values;
}

class QuantizedGroup {
 public:
  QuantizedGroup(StoredTensors& tensors, const std::string& state_name)
      : tensors_(tensors),
        name_(state_name.substr(0, state_name.find(state_mark))),
        where_(fmt::format("{}: tensor {}", tensors.at(state_name).file->path().string(),
                           excerpt(name_))) {
    const int64_t bytes = std::min(tensors.at(state_name).count, most_state_bytes);
    const std::vector<char> text =
        raw_values<char>(take(state_name.substr(name_.size()), "U8", bytes), 0, bytes);
    state_ = parse_json_object({text.data(), text.size()}, where_);
  }

  void fold() {
    std::vector<int64_t> shape;
    int64_t count = 1;
    for (const Json& size : member(state_, "shape")) {
      if (__builtin_mul_overflow(count, shape.emplace_back(positive(size, "shape")), &count))
        refuse("its shape is too large");
    }
    StoredTensor tensor = take("");
    if (shape.empty() || count / 2 + count % 2 > tensor.count * element_bytes(tensor.dtype)) {
      refuse("its codes do not fill its shape");
    }
    Packing packing{positive(member(state_, "blocksize"), "blocksize"),
                    take(".quant_map", "F32", 16)};
    const int64_t blocks = ceil_div(count, packing.block);
    const bool is_nested = state_.contains("nested_blocksize");
    packing.scales = take(".absmax", is_nested ? "U8" : "F32", blocks);
    if (is_nested) {
      packing.nested_block = positive(state_["nested_blocksize"], "nested_blocksize");
      packing.nested_levels = take(".nested_quant_map", "F32", 256);
      packing.nested_scales = take(".nested_absmax", "F32", ceil_div(blocks, packing.nested_block));
      if (!member(state_, "nested_offset").is_number()) refuse("its nested_offset is no number");
      packing.offset = state_["nested_offset"];
    }
    tensors_[name_] = {"4-bit",
                       shape,
                       count,
                       tensor.file,
                       tensor.offset,
                       {},
                       std::make_shared<Packing>(std::move(packing))};
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError("{}: it is quantised, but {}", where_, cause);
  }

  int64_t positive(const Json& number, const char* key) const {
    if (!number.is_number_unsigned() || number < 1 || number > INT32_MAX)
      refuse(fmt::format("its {} is impossible", key));
    return number;
  }

  StoredTensor take(const std::string& suffix) {
    const auto found = tensors_.extract(name_ + suffix);
    if (!found || !found.mapped().strides.empty() || found.mapped().packing) {
      refuse(excerpt(name_ + suffix) + " is missing, or not laid out plainly");
    }
    return found.mapped();
  }
  StoredTensor take(const std::string& suffix, std::string_view dtype, int64_t count) {
    StoredTensor tensor = take(suffix);
    if (tensor.dtype == dtype && tensor.count == count) return tensor;
    refuse(fmt::format("its {} is not {} values of {}", excerpt(suffix.substr(1)), count, dtype));
  }

  StoredTensors& tensors_;
  std::string name_;
  std::string where_;
  Json state_;
};

std::vector<float> scales_of(const Packing& packing, int64_t first, int64_t end) {
  const int64_t block = packing.nested_block;
  if (block == 0) return raw_values<float>(packing.scales, first, end);
  const auto levels = raw_values<float>(packing.nested_levels, 0, 256);
  const auto outer = raw_values<float>(packing.nested_scales, first / block, ceil_div(end, block));
  std::vector<float> scales;
  for (const uint8_t code : raw_values<uint8_t>(packing.scales, first, end)) {
    scales.push_back(levels[code] * outer[(first + std::ssize(scales)) / block - first / block]);
  }
  for (float& scale : scales) scale += packing.offset;
  return scales;
}

}  // namespace

void fold_quantized(StoredTensors& tensors) {
  std::vector<std::string> states;
  for (const auto& [name, tensor] : tensors) {
    if (name.find(state_mark) != std::string::npos) states.push_back(name);
  }
  for (const std::string& name : states) {
    if (tensors.contains(name)) QuantizedGroup(tensors, name).fold();
  }
}

void read_quantized(const StoredTensor& tensor, int64_t first, std::span<float> to) {
  const Packing& packing = *tensor.packing;
  const int64_t end = first + std::ssize(to), block = packing.block;
  const auto levels = raw_values<float>(packing.levels, 0, 16);
  const auto codes = raw_values<uint8_t>(tensor, first / 2, ceil_div(end, 2));
  int64_t i = first;
  for (const float scale : scales_of(packing, first / block, ceil_div(end, block))) {
    for (const int64_t stop = std::min((i / block + 1) * block, end); i < stop; ++i) {
      to[i - first] = scale * levels[codes[i / 2 - first / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    }
  }
}

}  // namespace lockstep
