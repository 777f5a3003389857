#pragma once

#include <span>

#include "formats/stored_tensor.h"

// bitsandbytes saves a 4-bit weight as its codes, beside tensors whose names go on from its own:
// each block's scale, the codes' meanings, and JSON with its shape. It may quantise the scales too.
namespace lockstep {

// Makes each such group one tensor, of its original shape and with a `packing`.
void fold_quantized(StoredTensors& tensors);
// Like WeightsReader::read, for one of those.
void read_quantized(const StoredTensor& tensor, int64_t first, std::span<float> to);

}  // namespace lockstep
