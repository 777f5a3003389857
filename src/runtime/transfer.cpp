#include "runtime/transfer.h"

#include <algorithm>

#include "comm/agreement.h"
#include "core/digest.h"
#include "core/progress.h"
#include "kernels/cpu/runtime/memory.h"
#include "runtime/staging.h"

namespace lockstep {

std::vector<Piece> pieces_in(const Graph& graph, const Unit& unit, Range range) {
  std::vector<Piece> pieces;
  for (const Unit::Slot& slot : unit.slots) {
    const Parameter& parameter = graph.parameters()[slot.parameter];
    const int64_t first = std::max(range.first, slot.range.first);
    const int64_t end = std::min(range.end(), slot.range.first + parameter.box().count());
    if (first < end) pieces.push_back({&parameter, {first - slot.range.first, end - first}, first});
  }
  return pieces;
}

namespace {

// A piece in one of its unit's buffers, which begins at the unit's element `first`.
Tensor tensor_of(const Executor& executor, const Unit& unit, Value buffer, const Piece& piece,
                 int64_t first) {
  const Range own = unit.as_stored({piece.offset - first, piece.elements.count});
  return executor.lasting(buffer).slice_cols(own.first, own.count);
}

// Calls work(part), for parts that can pass through the host at once.
template <class Work>
void in_small_pieces(const Piece& piece, const Work& work) {
  for (int64_t done = 0; done < piece.elements.count; done += staging_values) {
    work(Piece{piece.parameter,
               {piece.elements.first + done, std::min(staging_values, piece.elements.count - done)},
               piece.offset + done});
    progress::beat();
  }
}

void quantize(std::span<const float> values, float* packed, int threads) {
#pragma omp parallel for num_threads(threads)
  for (int64_t first = 0; first < std::ssize(values); first += nf4::block) {
    nf4::pack(values.subspan(first, nf4::block), packed + nf4::words_for(first));
  }
}

}  // namespace

void fill(Executor& executor, Value Unit::*buffer, const Source& source) {
  std::vector<float> values(staging_values), converted(staging_values);
  for (const Unit& unit : executor.plan().units) {
    if (!(unit.*buffer)) continue;
    Device& holder = executor.holder_of(unit.*buffer);
    const bool is_on_host = holder.info().kind == DeviceKind::cpu;
    const auto fill_part = [&](const Piece& part) {
      const Tensor to = tensor_of(executor, unit, unit.*buffer, part, unit.kept.first);
      const bool is_plain = to.dtype == DType::f32 && !unit.is_quantized;
      const std::span room(is_plain && is_on_host ? to.as<float>() : values.data(),
                           part.elements.count);
      const Box box = part.parameter->box();
      box.each_run(part.elements.first, part.elements.end(), [&](int64_t element, int64_t count) {
        source(*part.parameter, box.place_of(element),
               room.subspan(element - part.elements.first, count));
      });
      if (is_plain && is_on_host) return;
      if (is_plain) return holder.upload(values.data(), to);
      unit.is_quantized ? quantize(room, converted.data(), executor.plan().request.threads)
                        : narrow(values.data(), converted.data(), to.dtype, to.cols);
      holder.upload(converted.data(), to);
    };
    for (const Piece& piece : pieces_in(executor.plan().graph, unit, unit.kept))
      in_small_pieces(piece, fill_part);
  }
}

void drain(Executor& executor, const Unit& unit, Value Unit::*buffer, const Piece& piece,
           const std::function<void(std::span<const float>)>& sink) {
  Device& holder = executor.holder_of(unit.*buffer);
  const auto tensor = [&](const Piece& part) {
    return tensor_of(executor, unit, unit.*buffer, part, unit.kept.first);
  };
  if (!unit.is_quantized) return download_parts(holder, tensor(piece), sink);
  in_small_pieces(piece, [&](const Piece& part) {
    std::vector<float> values(part.elements.count);
    download_parts(holder, tensor(part), [&](auto packed) { nf4::unpack(packed.data(), values); });
    sink(values);
  });
}

void copy_to_host(Executor& executor, const Unit& unit, Value Unit::*buffer, const Piece& piece,
                  float* to) {
  const Tensor from = tensor_of(executor, unit, unit.*buffer, piece, unit.kept.first);
  if (from.dtype != DType::f32 || unit.is_quantized) {
    return drain(executor, unit, buffer, piece,
                 [&](auto part) { to = std::ranges::copy(part, to).out; });
  }
  Device& holder = executor.holder_of(unit.*buffer);
  if (holder.info().kind == DeviceKind::cpu) {
    cpu::copy_past_cache(static_cast<const float*>(from.data), to, piece.elements.count);
  } else {
    holder.download(from, to);
  }
  progress::beat();
}

void load_weights(Replica& replica, const Source& source) {
  progress::at("loading the weights");
  replica.world().together([&] { fill(replica.executor(), &Unit::master, source); });
  replica.executor().run(replica.plan().publish);
  require_same_weights(replica, ExitCode::bad_input);
}

void require_same_weights(Replica& replica, ExitCode code) {
  const Plan& plan = replica.plan();
  const Mesh& mesh = plan.mesh();
  const bool is_sliced = plan.strategy.shards_weights();
  if (mesh.ranks() == 1 || (is_sliced && mesh.replicas() == mesh.ranks())) return;
  const bool are_alike = mesh.replicas() == mesh.ranks() && mesh.experts == 1;
  progress::at("comparing the ranks' weights");
  Executor& executor = replica.executor();
  std::vector<float> bytes(staging_values);
  std::vector<Fact> digests;
  const auto add = [&](const std::string& name, Device& holder, const Tensor& weights) {
    Digest digest;
    in_parts(weights, [&](const Tensor& part, int64_t) {
      holder.download(part, bytes.data());
      digest.add_bytes(bytes.data(), part.bytes());
    });
    digests.push_back({fmt::format("the digest of the weights ({})", name), digest.hex()});
  };
  for (const Unit& unit : plan.units) {
    // Frozen weights are compared once, when they are loaded.
    if (!unit.trains() && code != ExitCode::bad_input) continue;
    const bool has_whole_master = !plan.strategy.shards_optimizer();
    const Value held = is_sliced || has_whole_master ? unit.master : unit.stored;
    Device& holder = executor.holder_of(held);
    if (are_alike) {
      add(unit.name, holder, executor.lasting(held));
      continue;
    }
    // Tensor ranks, expert ranks and stages have only some parameters in common.
    const Range range = is_sliced ? unit.kept : Range{0, unit.count};
    for (const Piece& piece : pieces_in(plan.graph, unit, range)) {
      const Parameter& parameter = *piece.parameter;
      add(fmt::format("{} from element {}", parameter.name,
                      parameter.box().place_of(piece.elements.first)),
          holder, tensor_of(executor, unit, held, piece, range.first));
    }
  }
  are_alike ? require_agreement(replica.world(), digests, code)
            : require_holders_to_agree(replica.world(), digests, code);
}

}  // namespace lockstep
