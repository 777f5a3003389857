#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/operands.h"

namespace lockstep::bench {

// GPT-2 124M, and one rank's share of a step.
struct Sizes {
  DType dtype = DType::f32;
  int64_t sequences = 4;
  int64_t length = 256;
  int64_t width = 768;
  int64_t head_size = 64;
  int64_t layers = 12;
  int64_t vocabulary = 50257;
  int64_t head_rows = 1024;  // that the output head takes at once
  int64_t square = 2048;     // the side of the product that sets the GEMM ceiling
  float dropout = 0;

  int64_t tokens() const { return sequences * length; }
  int64_t padded_vocabulary() const { return round_up(vocabulary, 128); }
  int64_t parameters() const {
    return round_up((12 * width * layers + padded_vocabulary() + length) * width, 128);
  }
};

struct Workload {
  std::string name;
  int64_t calls_per_step = 0;  // of GPT-2
  // Chips run faster on zeros, so inputs are random.
  std::function<kernels::Kernel(Operands&)> make;
};

// The first two set the ceilings.
std::vector<Workload> workloads(const Sizes& sizes);
void add_other_kernels(std::vector<Workload>& list, const Sizes& sizes);

}  // namespace lockstep::bench
