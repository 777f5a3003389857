#include <cstring>

#include "core/nf4.h"
#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void copy_row(Row from, Row to, int64_t first, int64_t end) {
  each_vector(first, end, [&](Columns at) LOOP_BODY { to.store(at, from[at]); });
}

inline void run(const kernels::Zero& k, const Team& team) {
  team.each_range(k.out.bytes(), 16 * Team::grain, [&](int64_t first, int64_t count) {
    std::memset(k.out.as<std::byte>() + first, 0, count);
  });
}

inline void run(const kernels::Copy& k, const Team& team) {
  const auto copy = [&](int64_t row, int64_t first, int64_t count) {
    const int64_t place = k.places ? k.places.as<int32_t>()[row] : row;
    if (k.x.dtype == k.out.dtype) {
      std::memcpy(k.out.at(place, first), k.x.at(row, first), count * size_of(k.x.dtype));
    } else {
      copy_row(Row(k.x, row), Row(k.out, place), first, first + count);
    }
  };
  if (k.x.contiguous() && k.out.contiguous() && !k.places) {
    team.each_range(k.x.count(), Team::grain,
                    [&](int64_t first, int64_t count) { copy(0, first, count); });
  } else {
    team.each_row(k.x, [&](int64_t row) { copy(row, 0, k.x.cols); });
  }
}

inline void run(const kernels::Affine& k, const Team& team) {
  team.each_range(k.x.count(), Team::grain, [&](int64_t first, int64_t count) HWY_ATTR {
    const Row x(k.x), out(k.out);
    each_vector(first, first + count, [&](Columns at) LOOP_BODY {
      out.store(at, hn::MulAdd(x[at], splat(k.scale), splat(k.shift)));
    });
  });
}

inline void run(const kernels::Dequantize& k, const Team& team) {
  constexpr int64_t piece = 64 * nf4::block;
  team.each_range(k.out.cols, piece, [&](int64_t first, int64_t count) {
    const float* packed = k.packed.as<float>() + nf4::words_for(first);
    const Tensor out = k.out.slice_cols(first, count);
    float room[piece];
    nf4::unpack(packed, std::span(out.dtype == DType::f32 ? out.as<float>() : room, count));
    if (out.dtype != DType::f32) copy_row(Row(room), Row(out), 0, count);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
