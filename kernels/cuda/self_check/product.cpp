// The rows of a repeat every 13, and the columns of b every 11. So the product repeats a table of
// 13 x 11 sums, which the host works out. No tile is a multiple of either, and every term of the
// depth counts.
#include <fmt/format.h>

#include <vector>

#include "core/random.h"
#include "kernels/cuda/self_check/pattern.h"
#include "kernels/cuda/self_check/problems.h"

namespace lockstep::cuda {
namespace {

using kernels::Matmul;

constexpr int64_t row_period = 13, column_period = 11;

struct Pattern {
  int64_t rows, cols;
  std::vector<float> values = std::vector<float>(rows * cols);

  // Of -1, 0 and 1. With `transposed`, the same numbers lie the other way round.
  static Pattern drawn(uint64_t key, int64_t rows, int64_t cols, bool transposed = false) {
    Pattern pattern = transposed ? Pattern{cols, rows} : Pattern{rows, cols};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) {
        pattern.at(i, j, transposed) = static_cast<float>(draw(key, i * cols + j) % 3) - 1;
      }
    }
    return pattern;
  }
  float& at(int64_t i, int64_t j, bool transposed = false) {
    return values[transposed ? j * cols + i : i * cols + j];
  }
};

class ProductTrial {
 public:
  ProductTrial(Device& device, const Context& context) : device_(device), context_(context) {}

  // With the same stride and alignment.
  Tensor place(Tensor like) {
    if (!like) return like;
    const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(like.data) % 256);
    const int64_t count = (like.rows - 1) * like.stride + like.cols;
    buffers_.push_back(device_.allocate(offset + count * size_of(like.dtype), "a self-check"));
    like.data = static_cast<std::byte*>(buffers_.back().get()) + offset;
    return like;
  }

  // Fills one product's operands, and gives what it comes to without the addend.
  Pattern fill_operands(const Matmul& k, uint64_t key) {
    Pattern a = Pattern::drawn(draw(key, 0), row_period, k.depth(), k.transpose_a);
    Pattern b = Pattern::drawn(draw(key, 1), k.depth(), column_period, k.transpose_b);
    Pattern bias = Pattern::drawn(draw(key, 2), 1, column_period);
    fill(k.a, a);
    fill(k.b, b);
    fill(k.bias, bias);
    Pattern product{row_period, column_period};
    for (int64_t i = 0; i < row_period; ++i) {
      for (int64_t j = 0; j < column_period; ++j) {
        float sum = 0;
        for (int64_t d = 0; d < k.depth(); ++d) {
          sum += a.at(i, d, k.transpose_a) * b.at(d, j, k.transpose_b);
        }
        product.at(i, j) = k.scale * sum + (k.bias ? bias.at(0, j) : 0);
      }
    }
    return product;
  }

  void fill(const Tensor& out, const Pattern& pattern) {
    if (out) repeat_pattern(context_, upload(pattern), out);
  }

  std::string difference(const Tensor& out, Pattern expected) {
    // The sums are exact, but a large one does not fit 16 bits.
    const float roundoff = out.dtype == DType::bf16  ? 0x1p-7f
                           : out.dtype == DType::f16 ? 0x1p-10f
                                                     : 0;
    const Tensor slot = place({nullptr, DType::i32, 1, 2});
    int64_t wrong = 0;
    device_.upload(&wrong, slot);
    find_departure(context_, upload(expected), out, roundoff, slot.as<int64_t>());
    device_.download(slot, &wrong);
    if (wrong == 0) return {};

    const int64_t stride = std::max(out.stride, out.cols);
    const int64_t row = (wrong - 1) / stride, col = (wrong - 1) % stride;
    float stored = 0, value = 0;
    device_.download({out.at(row, col), out.dtype, 1, 1}, &stored);
    widen(&stored, out.dtype, &value, 1);
    return fmt::format("out[{}, {}] of {} x {} is {}, but must be {}", row, col, out.rows, out.cols,
                       value, expected.at(row % row_period, col % column_period));
  }

 private:
  Tensor upload(const Pattern& pattern) {
    const Tensor tensor = place({nullptr, DType::f32, pattern.rows, pattern.cols});
    device_.upload(pattern.values.data(), tensor);
    return tensor;
  }

  Device& device_;
  const Context& context_;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::string compare_with_known_product(Device& device, const Context& context, const Matmul& like,
                                       const TrialRun& run) {
  ProductTrial trial(device, context);
  Matmul k = like;
  for (Tensor* t : {&k.a, &k.b, &k.bias, &k.addend, &k.out}) *t = trial.place(*t);
  k.scale = like.scale == 1 ? 1 : 0.5f;  // powers of two round nothing
  k.keep = like.keep == 1 ? 1 : 2;
  std::vector<Pattern> products;
  for (int64_t i = 0; i < k.batch; ++i) products.push_back(trial.fill_operands(k.item(i), i));

  // A weight's gradient is overwritten by the first micro-batch, and added to by the others.
  const bool is_gradient = k.transpose_a && k.out.dtype == DType::f32 && !k.bias && !k.addend;
  const Pattern earlier = Pattern::drawn(0, row_period, column_period);
  for (const bool accumulate : {false, true}) {
    if (accumulate != like.accumulate && !is_gradient) continue;
    k.accumulate = accumulate;
    for (int64_t i = 0; i < k.batch; ++i) {
      trial.fill(k.item(i).out, earlier);
      trial.fill(k.item(i).addend, earlier);
    }
    run(k, false);
    for (int64_t i = 0; i < k.batch; ++i) {
      Pattern expected = products[i];
      for (size_t e = 0; k.added() && e < earlier.values.size(); ++e) {
        expected.values[e] += k.keep * earlier.values[e];
      }
      if (std::string found = trial.difference(k.item(i).out, expected); !found.empty())
        return found;
    }
  }
  return {};
}

}  // namespace lockstep::cuda
