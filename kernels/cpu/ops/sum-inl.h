#include <array>
#include <cmath>

#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<double> f64s;
using Totals = std::array<double, 2>;

// Adds up sum_of(first, end) over ranges that cover [0, count), and that hold whole grains.
template <class SumOf>
Totals sum_in_parts(int64_t count, const Team& team, const SumOf& sum_of) {
  std::array<Totals, 256> parts{};
  const int64_t size = round_up(count / std::ssize(parts) + 1, Team::grain);
  team.each_range(count, size, [&](int64_t first, int64_t length) {
    parts[first / size] = sum_of(first, first + length);
  });
  Totals totals{};
  for (const Totals& part : parts) totals = {totals[0] + part[0], totals[1] + part[1]};
  return totals;
}

inline void run(const kernels::Sum& k, const Team& team) {
  const auto sum_of = [&](int64_t first, int64_t end) HWY_ATTR {
    const Row x(k.x);
    return Totals{sum_over(first, end, [&](Columns at) LOOP_BODY {
      const Floats term = x[at] * splat(k.scale);
      return k.squares ? term * term : term;
    })};
  };
  *k.total.as<double>() += sum_in_parts(k.x.count(), team, sum_of)[0];
}

// The nearest multiple of a power of two, for sizes below 2^51 times it: the sum has no finer bits.
inline double nearest_multiple(double value, double quantum) {
  return value + 0x1.8p52 * quantum - 0x1.8p52 * quantum;
}

inline void run(const kernels::ExactSquares& k, const Team& team) {
  using Exact = kernels::ExactSquares;
  const auto sum_of = [&](int64_t first, int64_t end) HWY_ATTR {
    const Row x(k.x.as<float>());
    Totals totals{};
    for (; first < end; first += Exact::block) {
      Floats sums = splat(0);
      each_vector(first, first + Exact::block,
                  [&](Columns at) LOOP_BODY { sums = hn::MulAdd(x[at], x[at], sums); });
      const double sum = sum_of_lanes(sums);
      if (!(sum < Exact::limit)) return Totals{infinity};
      const double coarse = nearest_multiple(sum, Exact::coarse);
      totals[0] += coarse;
      totals[1] += nearest_multiple(sum - coarse, Exact::fine);
    }
    return totals;
  };
  const Totals totals = sum_in_parts(k.x.count(), team, sum_of);
  k.total.as<double>()[0] += totals[0];
  k.total.as<double>()[1] += totals[1];
}

// Accumulate's rounding of one term. From 2^52 quanta up, every fp64 number is a multiple already.
template <class D>
HWY_INLINE hn::Vec<D> to_fixed_point(D d, hn::Vec<D> term, double limit) {
  const auto rounder = hn::Set(d, 0x1p52 * kernels::Accumulate::quantum);
  const auto size = hn::Abs(term);
  const auto rounded = hn::IfThenElse(size < rounder, size + rounder - rounder, size);
  return hn::IfThenElse(rounded < hn::Set(d, limit), hn::CopySign(rounded, term),
                        hn::Set(d, infinity));
}

// Takes whole vectors of `d` from [first, end), and returns where it stopped.
template <class D>
int64_t accumulate_vectors(D d, const kernels::Accumulate k, int64_t first, int64_t end) {
  const hn::Rebind<float, D> floats;
  const auto load = [&](const Tensor& tensor) LOOP_BODY {
    if (tensor.dtype == DType::f64) return hn::LoadU(d, tensor.as<double>() + first);
    return hn::PromoteTo(d, hn::LoadU(floats, tensor.as<float>() + first));
  };
  for (const int64_t step = hn::Lanes(d); first + step <= end; first += step) {
    auto total = load(k.x) * hn::Set(d, k.scale);
    if (k.exact_below > 0) total = to_fixed_point(d, total, k.exact_below);
    if (k.accumulate) total += load(k.total);
    if (k.total.dtype == DType::f64) {
      hn::StoreU(total, d, k.total.as<double>() + first);
    } else if constexpr (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128) {
      // Here Highway's demotion would saturate instead of overflowing.
      double values[hn::MaxLanes(D())];
      hn::StoreU(total, d, values);
      std::copy_n(values, step, k.total.as<float>() + first);
    } else {
      hn::StoreU(hn::DemoteTo(floats, total), floats, k.total.as<float>() + first);
    }
  }
  return first;
}

inline void run(const kernels::Accumulate& k, const Team& team) {
  team.each_range(k.x.count(), Team::grain, [&](int64_t first, int64_t count) {
    const int64_t tail = accumulate_vectors(f64s, k, first, first + count);
    accumulate_vectors(hn::CappedTag<double, 1>(), k, tail, first + count);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
