#include <array>
#include <cmath>

#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void run(const kernels::Sinusoids& k, const Team& team) {
  const int64_t count = k.frequencies.cols;
  team.each_row(k.out, [&](int64_t row) HWY_ATTR {
    const auto position = static_cast<float>(k.positions.as<int32_t>()[row]);
    const Row out(k.out, row);
    each_vector(0, count, [&](Columns at) LOOP_BODY {
      float sines[lanes] = {}, cosines[lanes] = {};
      for (int64_t i = 0; i < at.count; ++i) {
        const float angle = position * k.frequencies.as<float>()[at.first + i];
        sines[i] = k.scale * std::sin(angle);
        cosines[i] = k.scale * std::cos(angle);
      }
      out.store(at, hn::LoadU(f32s, sines));
      out.store({at.first + count, at.count}, hn::LoadU(f32s, cosines));
    });
  });
}

// One head of one row.
class RotaryHead {
 public:
  RotaryHead(const kernels::Rotary& k, int64_t row, int64_t head)
      : size_(k.head_size()),
        turned_(k.sinusoids.cols),
        row_(row),
        head_(head),
        x_(in(k.x)),
        sinusoids_(k.sinusoids, row),
        weight_(head < k.query_heads ? k.query_weight : k.key_weight) {
    if (!weight_) return;
    const double squares =
        sum_over(0, size_, [&](Columns at) LOOP_BODY { return x_[at] * x_[at]; });
    scale_ = 1 / std::sqrt(squares / size_ + k.epsilon);
  }

  void forward(const Tensor& out) const {
    const auto input = [&](Columns at)
                           LOOP_BODY { return weight_ ? normalised(at) * weight_[at] : x_[at]; };
    turn(input, 1, in(out));
  }

  // The norm's part is as in norm_backward_row.
  void backward(const Tensor& all_grads, Row grad_weight) const {
    float room[256];
    const Row grads = in(all_grads), unturned = weight_ ? Row(room) : grads;
    turn([&](Columns at) LOOP_BODY { return grads[at]; }, -1, unturned);
    if (!weight_) return;

    const double product = sum_over(0, size_, [&](Columns at) LOOP_BODY {
      const Floats term = unturned[at] * normalised(at);
      grad_weight.add(at, term);
      return term * weight_[at];
    });
    const Floats mean_product = splat(product / size_);
    each_vector(0, size_, [&](Columns at) LOOP_BODY {
      const Floats weighted = unturned[at] * weight_[at];
      grads.store(at, splat(scale_) * hn::NegMulAdd(normalised(at), mean_product, weighted));
    });
  }

 private:
  Row in(const Tensor& heads) const { return Row(heads.slice_cols(head_ * size_, size_), row_); }
  HWY_INLINE Floats normalised(Columns at) const { return x_[at] * splat(scale_); }

  template <class Input>
  HWY_INLINE void turn(const Input& input, float direction, Row out) const {
    each_vector(turned_, size_, [&](Columns at) LOOP_BODY { out.store(at, input(at)); });
    each_vector(0, turned_ / 2, [&](Columns first) LOOP_BODY {
      const Columns second{first.first + turned_ / 2, first.count};
      const Floats sine = sinusoids_[first] * splat(direction), cosine = sinusoids_[second];
      const Floats a = input(first), b = input(second);
      out.store(first, hn::NegMulAdd(b, sine, a * cosine));
      out.store(second, hn::MulAdd(a, sine, b * cosine));
    });
  }

  int64_t size_;
  int64_t turned_;
  int64_t row_;
  int64_t head_;
  Row x_;
  Row sinusoids_;
  Row weight_;
  float scale_ = 1;
};

inline void run(const kernels::Rotary& k, const Team& team) {
  team.each_row(k.x, [&](int64_t row) {
    for (int64_t head = 0; head < k.heads(); ++head) RotaryHead(k, row, head).forward(k.out);
  });
}

inline void run(const kernels::RotaryBackward& k, const Team& team) {
  const kernels::Rotary& forward = k.forward;
  const std::array gradients{k.grad_query_weight, k.grad_key_weight};
  sum_rows(k.grads, gradients, team, [&](int64_t row, const auto& sums) {
    for (int64_t head = 0; head < forward.heads(); ++head) {
      const Row grad_weight(sums[head < forward.query_heads ? 0 : 1]);
      RotaryHead(forward, row, head).backward(k.grads, grad_weight);
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
