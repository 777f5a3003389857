// What can go wrong only at the sizes of training: long loops over tiles, and the algorithms that
// cuBLASLt keeps for deep products. jobs/acceptance/stage.sh selects these cases by name.
#include <array>

#include "core/error.h"
#include "core/random.h"
#include "tests/kernels/attention_cases.h"
#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

constexpr DType sixteen_bits[] = {DType::f16, DType::bf16};

// The heads are few, because the reference takes far longer than any kernel.
std::vector<AttentionSetup> long_setups() {
  // Many times more tiles than multiprocessors.
  std::vector<int32_t> ragged(300);
  for (int32_t i = 0; i < 300; ++i) ragged[i] = i % 25 == 0 ? 250 - i / 2 : i * i % 41;
  return {
      {.name = "head_64_ragged",
       .queries = ragged,
       .head_size = 64,
       .heads = 6,
       .key_heads = 3,
       .causal = true,
       .dropout = 0.1f,
       .padding = 200},
      {.name = "head_64", .queries = {4096}, .head_size = 64, .heads = 2, .causal = true},
      {.name = "head_64_grouped",
       .queries = {1024, 333},
       .head_size = 64,
       .heads = 8,
       .key_heads = 2,
       .causal = true},
      {.name = "head_64_biased",
       .queries = {333, 130},
       .head_size = 64,
       .heads = 2,
       .bias = AttentionSetup::Bias::shared,
       .reach = 128,
       .dropout = 0.1f},
      {.name = "head_128_shared",
       .queries = {4096},
       .head_size = 128,
       .heads = 2,
       .key_heads = 1,
       .causal = true},
      {.name = "head_128_grouped",
       .queries = {901},
       .head_size = 128,
       .heads = 4,
       .key_heads = 2,
       .causal = true},
      {.name = "head_80", .queries = {1500}, .head_size = 80, .heads = 2, .causal = true},
      {.name = "head_256",
       .queries = {1100},
       .head_size = 256,
       .heads = 2,
       .key_heads = 1,
       .causal = true},
  };
}

void check_attention(Rig& rig, DType dtype, AttentionSetup setup, Large size) {
  setup.sharpness = 2;  // so that single keys matter among thousands
  if (size == Large::toy) {
    for (int32_t& length : setup.queries) length /= 60;
  }
  const kernels::AttentionBackward k = make_attention(rig, dtype, setup);
  rig.check(k.forward);
  rig.check(k);
}

// Split-K is reported to lose the last terms of some depths just past a multiple of 64. Here no
// term is zero and every sum is exact. The operands' columns repeat, so a small table holds the
// answer for every element.
void check_ragged_depths(Rig& rig, DType dtype, int64_t inputs, int64_t outputs) {
  constexpr int64_t first = 11'521, last = 11'528, a_period = 7, b_period = 11;
  const auto term = [](uint64_t operand, int64_t token, int64_t column) {
    constexpr std::array<double, 4> values = {-2, -1, 1, 2};
    return values[draw(operand, token * b_period + column) % values.size()];
  };
  const Tensor a = rig.tensor(
      dtype, last, inputs, [&](int64_t i) { return term(0, i / inputs, i % inputs % a_period); });
  const Tensor b = rig.tensor(dtype, last, outputs, [&](int64_t i) {
    return term(1, i / outputs, i % outputs % b_period);
  });
  kernels::Matmul k{
      .a = a, .b = b, .out = rig.output(DType::f32, inputs, outputs), .transpose_a = true};

  std::array<std::array<double, b_period>, a_period> sums{};
  for (int64_t depth = 1; depth <= last; ++depth) {
    for (int64_t i = 0; i < a_period; ++i) {
      for (int64_t j = 0; j < b_period; ++j) {
        sums[i][j] += term(0, depth - 1, i) * term(1, depth - 1, j);
      }
    }
    if (depth < first) continue;
    k.a = a.slice_rows(0, depth);
    k.b = b.slice_rows(0, depth);
    for (const int times : {1, 2}) {
      k.accumulate = times == 2;
      rig.prepare(k);
      rig.device().run(k);
      const std::vector<double> got = rig.values(k.out);
      for (int64_t i = 0; i < k.out.count(); ++i) {
        const double expected = times * sums[i / outputs % a_period][i % outputs % b_period];
        if (got[i] == expected) continue;
        throw RunError("a weight gradient of depth {}{} has {} at [{}, {}]; expected {}", depth,
                       k.accumulate ? ", added to," : "", got[i], i / outputs, i % outputs,
                       expected);
      }
    }
  }
}

}  // namespace

void add_large_cases(Cases& cases, Large size) {
  // The fewer tiles a result has, the more ways its depth is split.
  const std::vector<Shape> weights =
      size == Large::toy ? std::vector<Shape>{{8, 16}}
                         : std::vector<Shape>{{64, 64}, {256, 256}, {768, 768}, {768, 2304}};
  for (const DType dtype : sixteen_bits) {
    for (const AttentionSetup& setup : long_setups()) {
      add_case(cases, "LargeAttention", fmt::format("{}_{}", name_of(dtype), setup.name),
               [=](Rig& rig) { check_attention(rig, dtype, setup, size); });
    }
    for (const Shape shape : weights) {
      add_case(cases, "LargeMatmul",
               fmt::format("{}_ragged_depths_{}", name_of(dtype), shape.name()),
               [=](Rig& rig) { check_ragged_depths(rig, dtype, shape.rows, shape.width); });
    }
  }
}

}  // namespace lockstep::testing
