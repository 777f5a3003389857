#pragma once

#include <fmt/format.h>

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "tests/kernels/rig.h"

// The one table of cases that every back end must pass.
namespace lockstep::testing {

struct Case {
  std::string kernel;  // as a test, it is KERNEL.NAME
  std::string name;
  std::function<void(Rig&)> body;
};
using Cases = std::vector<Case>;

// The size of the cases named Large*: as in training, or as small as still rehearses them.
enum class Large { none, toy, real };

void add_attention_cases(Cases& cases);
void add_choice_cases(Cases& cases);
void add_expert_cases(Cases& cases);
void add_large_cases(Cases& cases, Large size);
void add_matmul_cases(Cases& cases);
void add_large_matmul_cases(Cases& cases);
void add_loss_cases(Cases& cases);
void add_position_cases(Cases& cases);
void add_recurrent_cases(Cases& cases);
void add_row_cases(Cases& cases);
void add_update_cases(Cases& cases);

// Makes a test of every case, with `prefix` before its name. Each gets a new device from `open`.
void register_cases(const std::string& prefix, const std::function<std::unique_ptr<Device>()>& open,
                    Large large = Large::none);

inline constexpr DType float_types[] = {DType::f32, DType::f16, DType::bf16};
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
// More rows than a CUDA grid's y and z can count.
inline constexpr int64_t many_rows = 65539;

void add_case(Cases& cases, const std::string& kernel, const std::string& name,
              const std::function<void(Rig&)>& body);
// Adds a case for each floating-point type, named like bf16_NAME.
void add_typed(Cases& cases, const std::string& kernel, const std::string& name,
               const std::function<void(Rig&, DType)>& body);

struct Shape {
  int64_t rows;
  int64_t width;

  std::string name() const { return fmt::format("{}x{}", rows, width); }
};

// Widths below, at and past a vector, a warp's reach and a block's; odd ones misalign every row.
inline constexpr Shape shapes[] = {{0, 8},    {1, 1},   {3, 7},    {5, 16},   {67, 33},
                                   {130, 64}, {9, 768}, {4, 1031}, {3, 4104}, {2, 9001}};

// The same for each of `shapes`.
void add_shaped(Cases& cases, const std::string& kernel, void (*body)(Rig&, DType, Shape));

}  // namespace lockstep::testing
