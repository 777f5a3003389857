// Muon: Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024, with the
// scale of Liu et al., "Muon is Scalable for LLM Training", 2025.
//
// Momentum and weights stay in the units' slices, which cut through matrices. Only the directions
// travel: each is gathered, kept by one rank, orthogonalised there, and scattered back. Tensor
// ranks trade their shards of it on the way.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "core/progress.h"
#include "graph/totals.h"
#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

constexpr int64_t largest_stack = int64_t{1} << 26;  // elements; enough to fill any GPU

struct Shape {
  int64_t rows = 0;
  int64_t cols = 0;

  int64_t count() const { return rows * cols; }
  int64_t side() const { return std::min(rows, cols); }
  int64_t work() const { return side() * (2 * count() + side() * side()); }
  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Matrix {
  Shape shape;
  const Unit* unit;
  Range in_unit;  // this rank's shard
  Parameter parameter;
  int64_t in_share = 0;
  int64_t among_shards = 0;  // of its share's matrices, end to end
};

// Matrices of one shape, end to end, so that one launch serves them all.
struct Stack {
  Shape shape;
  Range range;  // in the share
};

// What one rank orthogonalises.
struct Hand {
  std::vector<Matrix> matrices;
  std::vector<Stack> stacks;
  int64_t work = 0;
  int64_t count = 0;
  int64_t shards_count = 0;

  void add(Matrix matrix, int64_t stack_limit) {
    const Shape shape = matrix.shape;
    if (stacks.empty() || stacks.back().shape != shape ||
        stacks.back().range.count + shape.count() > stack_limit) {
      stacks.push_back({shape, {round_up(count, Unit::alignment), 0}});
    }
    matrix.in_share = stacks.back().range.end();
    matrix.among_shards = std::exchange(shards_count, shards_count + matrix.in_unit.count);
    matrices.push_back(matrix);
    stacks.back().range.count += shape.count();
    count = stacks.back().range.end();
    work += shape.work();
  }
};

// The costliest first, each to the rank with the least work so far.
std::vector<Hand> deal_matrices(const Context& context, const std::vector<Gradients>& units) {
  std::vector<Matrix> matrices;
  for (const auto& [unit, grads] : units) {
    for (const Unit::Slot& slot : unit->slots) {
      const Parameter& whole = context.graph.parameters()[slot.parameter];
      matrices.push_back(
          {{whole.shape[0], whole.count() / whole.shape[0]}, unit, slot.range, whole});
    }
  }
  std::ranges::stable_sort(matrices, std::greater{}, [](const Matrix& matrix) {
    return std::tuple(matrix.shape.work(), matrix.shape);
  });
  // A GPU's order of sums may depend on the height of the stack, and so on the rank count.
  const int64_t stack_limit = context.request.reproducible ? 0 : largest_stack;
  std::vector<Hand> shares(static_cast<size_t>(units.front().unit->replicas) *
                           context.request.mesh.tensor);
  for (const Matrix& matrix : matrices) {
    std::ranges::min_element(shares, {}, &Hand::work)->add(matrix, stack_limit);
  }
  return shares;
}

// Five Newton-Schulz steps, x = a x + (b g + c g g) x with g = x x^T, bring each matrix's singular
// values near 1. The result replaces the directions, in the type of the scratch.
void orthogonalise(Frame& f, Shape shape, const Tensor& directions, const Tensor& scratch) {
  constexpr float a = 3.4445f, b = -4.775f, c = 2.0315f;
  constexpr int steps = 5;  // odd, so that the last lands on `directions`
  const int64_t batch = directions.count() / shape.count();
  const auto stack = [&](void* data, int64_t rows, int64_t cols) {
    return Tensor{data, scratch.dtype, batch * rows, cols};
  };
  const int64_t third = scratch.cols / 3;
  Tensor x = stack(scratch.data, shape.rows, shape.cols);
  Tensor next = stack(directions.data, shape.rows, shape.cols);
  const Tensor gram = stack(scratch.at(0, third), shape.side(), shape.side());
  const Tensor factor = stack(scratch.at(0, 2 * third), shape.side(), shape.side());
  const auto multiply = [&](kernels::Matmul product) {
    product.batch = batch;
    f.run(product);
  };

  f.run(kernels::Normalize{{directions.data, directions.dtype, batch, shape.count()},
                           stack(x.data, 1, shape.count()),
                           1e-7f});
  const bool tall = shape.rows > shape.cols;  // then all is transposed, to keep g small
  for (int step = 1; step <= steps; ++step) {
    // Updates come out about as large as AdamW's, so that one learning rate serves both.
    const float size = step < steps ? 1 : 0.2f * std::sqrt(std::max(shape.rows, shape.cols));
    multiply({.a = x, .b = x, .out = gram, .transpose_a = tall, .transpose_b = !tall});
    multiply({.a = gram, .b = gram, .out = factor, .addend = gram, .scale = c, .keep = b});
    multiply({.a = tall ? x : factor,
              .b = tall ? factor : x,
              .out = next,
              .addend = x,
              .scale = size,
              .keep = a * size});
    std::swap(x, next);
  }
}

class Muon {
 public:
  Muon(const Context& context, const std::vector<Gradients>& units, AddNode add)
      : context_(context),
        add_(std::move(add)),
        squares_(grad_squares_in(context.graph)),
        working_(context.graph.settings().dtype),
        // Until they are normalised, directions are too small for fp16.
        travelling_(working_ == DType::f32 ? DType::f32 : DType::bf16) {
    // Every rank plans for the largest, so that all need the same memory.
    const std::vector<Hand> shares = deal_matrices(context, units);
    int64_t longest_stack = 0;
    for (const Hand& share : shares) {
      for (const Stack& s : share.stacks) longest_stack = std::max(longest_stack, s.range.count);
    }
    const Mesh& mesh = context.request.mesh;
    const int first_peer = units.front().unit->replica * mesh.tensor;
    share_ = shares[first_peer + mesh.tensor_rank()];
    shards_ = held_ = context_.buffer("Muon's matrices", travelling_,
                                      std::ranges::max(shares, {}, &Hand::count).count);
    if (mesh.tensor > 1) {
      slice_ = std::ranges::max(shares, {}, &Hand::shards_count).shards_count;
      shards_ = context_.buffer("Muon's shards", travelling_, mesh.tensor * slice_);
    }
    for (int rank = 0; rank < mesh.tensor; ++rank) {
      for (Matrix matrix : shares[first_peer + rank].matrices) {
        matrix.among_shards =
            mesh.tensor > 1 ? rank * slice_ + matrix.among_shards : matrix.in_share;
        passing_.push_back(std::move(matrix));
      }
    }
    scratch_ =
        context_.buffer("Muon's scratch", working_, 3 * round_up(longest_stack, Unit::alignment));
    add_("make room for Muon", [shards = shards_](Frame& f) { f.scratch(shards); });
  }

  Value send_directions(const Unit& unit, Value grads) {
    const Value directions = context_.buffer(unit.name + " directions", travelling_, unit.count);
    const PlanRequest& request = context_.request;
    const kernels::MuonMomentum constants{.clip = request.optimizer.clip,
                                          .beta = request.muon_momentum.value_or(0)};
    add_("Muon's momentum of " + unit.name,
         [=, own = context_.graph.window(grads), momentum = unit.first_moment, kept = unit.kept,
          peers = unit.peers, squares = squares_, unscaled = request.reproducible,
          sharded = sharded()](Frame& f) {
           kernels::MuonMomentum kernel = constants;
           kernel.grads = f.read(own);
           kernel.momentum = f.update(momentum);
           kernel.direction = f.scratch(directions).slice_cols(kept.first, kept.count);
           kernel.grad_squares = f.read(squares);
           kernel.unscale = unscaled ? 1 : 1 / f.step_info().loss_scale;
           f.run(kernel);
           if (sharded) f.start(Collective::all_gather, directions, peers);
         });
    return directions;
  }

  void keep_own_matrices(const Unit& unit, Value directions) {
    add_("take own matrices of " + unit.name,
         [=, own = own_in(unit), shards = shards_, sharded = sharded()](Frame& f) {
           if (sharded) f.wait(directions);
           const Tensor from = f.read(directions), to = f.update(shards);
           for (const Matrix& m : own) {
             f.run(kernels::Copy{from.slice_cols(m.in_unit.first, m.in_unit.count),
                                 to.slice_cols(m.among_shards, m.in_unit.count)});
           }
         });
  }

  void orthogonalise_own_matrices() {
    trade_shards(true);
    add_("orthogonalise", [stacks = share_.stacks, held = held_, scratch = scratch_](Frame& f) {
      const Tensor all = f.update(held), spare = f.scratch(scratch);
      for (const auto& [shape, range] : stacks) {
        orthogonalise(f, shape, all.slice_cols(range.first, range.count), spare);
        progress::beat();
      }
    });
    trade_shards(false);
  }

  // Each element is one rank's and zero on the others, so the sum is exact.
  Value send_steps(const Unit& unit) {
    const Value steps = context_.buffer(unit.name + " steps", DType::f32, unit.count);
    const Collective sum = sharded() ? Collective::reduce_scatter : Collective::all_reduce;
    add_("return own matrices of " + unit.name, [=, own = own_in(unit), shards = shards_,
                                                 working = working_, peers = unit.peers](Frame& f) {
      Tensor from = f.read(shards);
      from.dtype = working;
      const Tensor to = f.scratch(steps);
      f.run(kernels::Zero{to});
      for (const Matrix& m : own) {
        f.run(kernels::Copy{from.slice_cols(m.among_shards, m.in_unit.count),
                            to.slice_cols(m.in_unit.first, m.in_unit.count)});
      }
      f.start(sum, steps, peers);
    });
    return steps;
  }

  void take_steps(const Unit& unit, Value steps) {
    add_("Muon on " + unit.name,
         [=, master = context_.graph.window(unit.master), kept = unit.kept,
          working =
              unit.master == unit.kept_weights ? Value{} : context_.graph.window(unit.kept_weights),
          squares = squares_, decay = context_.request.optimizer.weight_decay](Frame& f) {
           f.wait(steps);
           f.run(kernels::MuonStep{.weights = f.update(master),
                                   .step = f.read(steps).slice_cols(kept.first, kept.count),
                                   .working = f.update(working),
                                   .grad_squares = f.read(squares),
                                   .learning_rate = f.step_info().learning_rate,
                                   .weight_decay = decay});
         });
  }

 private:
  bool sharded() const { return context_.strategy.shards_optimizer(); }
  // Between each tensor rank's shards of all their matrices, and all shards of this rank's.
  void trade_shards(bool to_whole) {
    if (shards_ == held_) return;
    const int ranks = context_.request.mesh.tensor;
    const Value traded = context_.buffer("Muon's traded shards", travelling_, ranks * slice_);
    add_(to_whole ? "put Muon's matrices together" : "take Muon's matrices apart",
         [=, own = share_.matrices, shards = shards_, held = held_, slice = slice_,
          dtype = to_whole ? travelling_ : working_](Frame& f) {
           const Tensor parts = f.scratch(traded),
                        whole = to_whole ? f.scratch(held) : f.read(held);
           if (to_whole)
             f.complete(traded, Peers::tensor, {Collective::all_to_all, f.read(shards), parts});
           for (const Matrix& m : own) {
             for (int rank = 0; rank < ranks; ++rank) {
               const Box box = m.parameter.box_of(rank * m.parameter.shard.parts / ranks);
               const Tensor part{parts.at(0, rank * slice + m.among_shards), dtype, box.runs,
                                 box.run};
               const Tensor place{whole.at(0, m.in_share + box.start), dtype, box.runs, box.run,
                                  box.stride};
               f.run(to_whole ? kernels::Copy{part, place} : kernels::Copy{place, part});
             }
           }
           if (!to_whole)
             f.complete(traded, Peers::tensor, {Collective::all_to_all, parts, f.scratch(shards)});
         });
  }

  std::vector<Matrix> own_in(const Unit& unit) const {
    std::vector<Matrix> own = passing_;
    std::erase_if(own, [&](const Matrix& matrix) { return matrix.unit != &unit; });
    return own;
  }

  const Context& context_;
  AddNode add_;
  Value squares_;
  DType working_;
  DType travelling_;
  Hand share_;
  Value held_;                   // the share's matrices
  std::vector<Matrix> passing_;  // those of this rank and its tensor peers
  Value shards_;  // this rank's of them, in a slice for each peer; alone, `held_` itself
  int64_t slice_ = 0;
  Value scratch_;
};

}  // namespace

void update_by_muon(const Context& context, const std::vector<Gradients>& units,
                    const AddNode& add) {
  if (units.empty()) return;
  Muon muon(context, units, add);
  // A unit travels while the one before it is dealt with, so no more than two take up memory.
  const auto overlap = [&](const auto& send, const auto& receive) {
    Value sent = send(units.front());
    for (size_t i = 0; i < units.size(); ++i) {
      const Value next = i + 1 < units.size() ? send(units[i + 1]) : Value{};
      (muon.*receive)(*units[i].unit, std::exchange(sent, next));
    }
  };
  overlap([&](const Gradients& of) { return muon.send_directions(*of.unit, of.grads); },
          &Muon::keep_own_matrices);
  muon.orthogonalise_own_matrices();
  overlap([&](const Gradients& of) { return muon.send_steps(*of.unit); }, &Muon::take_steps);
}

}  // namespace lockstep::passes
