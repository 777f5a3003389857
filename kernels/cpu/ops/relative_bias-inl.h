#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void run(const kernels::AddBias& k, const Team& team) {
  team.each_row(k.x, [&](int64_t row) HWY_ATTR {
    const Row x(k.x, row), bias(k.bias), out(k.out, row);
    each_vector(0, k.x.cols, [&](Columns at) LOOP_BODY { out.store(at, x[at] + bias[at]); });
  });
}

// One query and head of a RelativeBias.
class RelativeHead {
 public:
  RelativeHead(const kernels::RelativeBias& k, int64_t row, int64_t head)
      : k_(k), row_(row), head_(head), place_(k.places.as<int32_t>()[row]) {}

  // This head's share of a row's columns.
  Row part(const Tensor& all, int64_t row) const {
    return {all.at(row, head_ * (all.cols / k_.heads)), all.dtype};
  }
  Row part(const Tensor& all) const { return part(all, row_); }

  // `v` for the entries of the bias whose keys have another type, and zero for the rest.
  HWY_INLINE Floats across_types(Columns at, Floats v) const {
    const hn::ScalableTag<int32_t> i32s;
    const int32_t* types = k_.types.as<int32_t>();
    const auto first = static_cast<int32_t>(place_ - k_.reach + at.first);
    const auto last = static_cast<int32_t>(k_.types.rows - 1);
    const auto of_keys = first >= 0 && first + lanes <= last
                             ? hn::LoadU(i32s, types + first)
                             : hn::GatherIndex(i32s, types,
                                               hn::Clamp(hn::Iota(i32s, 0) + hn::Set(i32s, first),
                                                         hn::Zero(i32s), hn::Set(i32s, last)));
    return hn::IfThenZeroElse(hn::RebindMask(f32s, of_keys == hn::Set(i32s, types[place_])), v);
  }

 private:
  const kernels::RelativeBias& k_;
  int64_t row_, head_, place_;
};

inline void relative_bias(const kernels::RelativeBias& k, int64_t row, int64_t head) {
  const RelativeHead h(k, row, head);
  const Row q = h.part(k.q), by_distance = h.part(k.by_distance), out = h.part(k.out);
  const Row same = h.part(k.segments, 0), other = h.part(k.segments, 1);
  const auto term = [&](Columns at) LOOP_BODY { return q[at] * (other[at] - same[at]); };
  const Floats by_segment = splat(static_cast<float>(sum_over(0, k.head_size(), term)));
  each_vector(0, k.entries(), [&](Columns at) LOOP_BODY {
    out.store(at, splat(k.scale) * (by_distance[at] + h.across_types(at, by_segment)));
  });
  if (k.blind) out.store({k.reach, 1}, splat(kernels::RelativeBias::hidden));
}

inline void run(const kernels::RelativeBias& k, const Team& team) {
  team.each_row(k.out, [&](int64_t row) {
    for (int64_t head = 0; head < k.heads; ++head) relative_bias(k, row, head);
  });
}

inline void relative_bias_backward(const kernels::RelativeBiasBackward& b, int64_t row,
                                   int64_t head) {
  const kernels::RelativeBias& k = b.forward;
  const RelativeHead h(k, row, head);
  const Row grad_out = h.part(b.grad_out), grad_by_distance = h.part(b.grad_by_distance);
  Floats sums = splat(0);
  each_vector(0, k.entries(), [&](Columns at) LOOP_BODY {
    const Floats grad = splat(k.scale) * grad_out[at];
    grad_by_distance.store(at, grad);
    sums += h.across_types(at, grad);
  });
  grad_by_distance.store({k.entries(), 1}, splat(0));
  const Floats across = splat(sum_of_lanes(sums));

  const Row q = h.part(k.q), same = h.part(k.segments, 0), other = h.part(k.segments, 1);
  const Row grad_q = h.part(b.grad_q);
  const Row grad_same = h.part(b.grad_segments.slice_cols(0, k.q.cols));
  const Row grad_other = h.part(b.grad_segments.slice_cols(k.q.cols, k.q.cols));
  each_vector(0, k.head_size(), [&](Columns at) LOOP_BODY {
    grad_q.store(at, across * (other[at] - same[at]));
    grad_same.store(at, hn::Neg(across * q[at]));
    grad_other.store(at, across * q[at]);
  });
}

inline void run(const kernels::RelativeBiasBackward& k, const Team& team) {
  team.each_row(k.grad_out, [&](int64_t row) {
    for (int64_t head = 0; head < k.forward.heads; ++head) relative_bias_backward(k, row, head);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
