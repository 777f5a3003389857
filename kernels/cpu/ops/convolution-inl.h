#include <algorithm>

#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A task's channels, with their weights along the vectors: by how far back they reach.
struct ChannelStrip {
  static constexpr int64_t most = 256;
  using Taps = float[kernels::CausalConvolution::most_taps][most];

  int64_t first;
  int64_t count;
  int64_t taps;
  Taps weights = {};

  ChannelStrip(const Tensor& weight, int64_t first_channel, int64_t channels)
      : first(first_channel), count(channels), taps(weight.cols) {
    for (int64_t channel = 0; channel < count; ++channel) {
      for (int64_t back = 0; back < taps; ++back) {
        widen(weight.at(first + channel, taps - 1 - back), weight.dtype, &weights[back][channel],
              1);
      }
    }
  }

  Row of(const Tensor& all, int64_t row) const { return {all.at(row, first), all.dtype}; }

  // out = the sum of the first `reach` weights times the rows of x from `row` on, `step` apart.
  void convolve(const Tensor& x, int64_t row, int64_t step, int64_t reach, Row out) const {
    prefetch_rows(x.slice_cols(first, count), row + 8);
    each_vector(0, count, [&](Columns at) LOOP_BODY {
      Floats sum = splat(0);
      for (int64_t d = 0; d < reach; ++d) {
        sum = hn::MulAdd(hn::LoadU(f32s, weights[d] + at.first), of(x, row + step * d)[at], sum);
      }
      out.store(at, sum);
    });
  }
};

inline void run(const kernels::CausalConvolution& k, const Team& team) {
  team.each_range(k.out.cols, ChannelStrip::most, [&](int64_t first, int64_t count) {
    const ChannelStrip strip(k.weight, first, count);
    for (int64_t row = 0; row < k.out.rows; ++row) {
      const int64_t reach = std::min<int64_t>(k.positions.as<int32_t>()[row] + 1, strip.taps);
      strip.convolve(k.x, k.places ? k.places.as<int32_t>()[row] : row, -1, reach,
                     strip.of(k.out, row));
    }
  });
}

inline void run(const kernels::CausalConvolutionBackward& k, const Team& team) {
  const int32_t* positions = k.forward.positions.as<int32_t>();
  const Tensor &x = k.forward.x, &grad_weight = k.grad_weight.tensor;
  team.each_range(x.cols, ChannelStrip::most, [&](int64_t first, int64_t count) HWY_ATTR {
    const ChannelStrip strip(k.forward.weight, first, count);
    ChannelStrip::Taps sums = {};
    for (int64_t row = 0; row < x.rows; ++row) {
      int64_t reach = 0;
      while (reach < strip.taps && row + reach < x.rows && positions[row + reach] >= reach) ++reach;
      strip.convolve(k.grad_out, row, 1, reach, strip.of(k.grad_x, row));
      prefetch_rows(x.slice_cols(first, count), row + 8);
      for (int64_t d = 0; d < reach && grad_weight; ++d) {
        const Row own = strip.of(x, row), grad = strip.of(k.grad_out, row + d), sum(sums[d]);
        each_vector(0, count, [&](Columns at) LOOP_BODY { sum.add(at, own[at] * grad[at]); });
      }
    }
    for (int64_t i = 0; i < count * strip.taps && grad_weight; ++i) {
      float& total = grad_weight.as<float>()[first * strip.taps + i];
      total = (k.grad_weight.accumulate ? total : 0) +
              sums[strip.taps - 1 - i % strip.taps][i / strip.taps];
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
