#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline Row looked_up(const kernels::Lookup& lookup, int64_t row) {
  const int64_t id = lookup.table ? lookup.ids.as<int32_t>()[row] : -1;
  return id < 0 ? Row(Tensor{}) : Row(lookup.table, id);
}

inline void run(const kernels::Embedding& k, const Team& team) {
  team.each_row(k.out, [&](int64_t row) HWY_ATTR {
    const Row terms[] = {looked_up(k.lookups[0], row), looked_up(k.lookups[1], row),
                         looked_up(k.lookups[2], row)};
    const Row out(k.out, row);
    each_vector(0, k.out.cols, [&](Columns at) LOOP_BODY {
      Floats sum = splat(0);
      for (const Row& term : terms) {
        if (term) sum += term[at];
      }
      out.store(at, sum);
    });
  });
}

inline void run(const kernels::EmbeddingBackward& k, const Team& team) {
  if (!k.accumulate) run(kernels::Zero{k.grad_table}, team);
  const int32_t* ids = k.ids.as<int32_t>();
  const int32_t* order = k.order.as<int32_t>();
  // Equal ids are neighbours in `order`, and the thread that meets the first adds them all.
  team.each_row(k.grad_out, [&](int64_t place) {
    const int32_t id = ids[order[place]];
    if (id < 0 || id == k.padding_id || (place > 0 && ids[order[place - 1]] == id)) return;
    for (; place < k.grad_out.rows && ids[order[place]] == id; ++place) {
      add_row(Row(k.grad_out, order[place]), Row(k.grad_table, id), 0, k.grad_out.cols);
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
