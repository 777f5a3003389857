#include <algorithm>

#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {
namespace {

constexpr int64_t gemm_tile_rows = 128;

// The fewest chunks that keep within the budget, of even size.
int64_t rows_per_chunk(int64_t rows, int64_t row_bytes, int64_t budget) {
  const int64_t most = std::max<int64_t>(budget / row_bytes / gemm_tile_rows, 1) * gemm_tile_rows;
  return std::min(rows, round_up(ceil_div(rows, ceil_div(rows, most)), gemm_tile_rows));
}

kernels::Matmul scores(const Tensor& x, const Tensor& table, const Tensor& bias, float scale,
                       const Tensor& out) {
  return {.a = x, .b = table, .bias = bias, .out = out, .transpose_b = true, .scale = scale};
}

Value grad_scale_input(Graph& graph) { return graph.real_input(StepInfo::grad_scale_input, 1); }

// The classes that this rank scores. Where the tensor ranks split them, they all need the same
// rows.
struct OwnClasses : Range {
  int parts;
  int part;

  OwnClasses(const Graph& graph, const Classifier& classifier) {
    const Parameter& table = graph.parameter_of(classifier.table);
    static_cast<Range&>(*this) = table.range_of(table.part);
    parts = table.shard.parts;
    part = table.part;
  }
  Spread spread() const { return parts > 1 ? Spread::over_context : Spread::over_all; }
};

// Full logits never exist: each chunk's are made, scored, overwritten with their gradient and
// carried back through the table before the next chunk's are made.
class ChunkedLoss {
 public:
  // One chunk's part of the work.
  struct Chunk {
    int64_t first;
    Tensor logits;
    Tensor losses;
    Tensor grad_scale;  // absent going forward
    Tensor labels;

    Tensor of(const Tensor& all_rows) const { return all_rows.slice_rows(first, logits.rows); }
  };
  using Score = std::function<void(Frame&, const Chunk&)>;

  // Without a `total`, the rows' losses are the result.
  ChunkedLoss(Graph& graph, Value x, const Classifier& classifier, Value labels, Value total,
              Score score)
      : x_(x),
        rows_(graph[x].rows),
        classifier_(classifier),
        labels_(labels),
        total_(total),
        counts_(OwnClasses(graph, classifier).part == 0),
        score_(std::move(score)) {
    const Tensor table = graph.largest(classifier.table);
    const int64_t chunk_rows = rows_per_chunk(
        graph.largest(x).rows, table.rows * size_of(table.dtype), graph.settings().chunk_bytes);
    logits_ = graph.activation("logits", chunk_rows, table.rows);
    losses_ = graph.add_value({"losses", DType::f32, graph[x].rows, 1});
  }

  Value losses() const { return losses_; }

  // In training, one pass gives the total and the gradients.
  void add_summed(Graph& graph, const std::string& name) const {
    if (graph.mode() != Mode::training) return graph.add(name, *this);
    const Value grad_scale = grad_scale_input(graph);
    graph.add(name, {}, [*this, grad_scale](Backward& b) { add_derivative(b, grad_scale); });
  }

  // `grad_scale` has one number, or without a total one for each row.
  void add_derivative(Backward& backward, Value grad_scale) const {
    ChunkedLoss with_gradients = *this;
    with_gradients.grad_scale_ = grad_scale;
    with_gradients.dx_ = backward.to(x_);
    backward.add(with_gradients);
  }

  void operator()(Frame& f) const {
    const int64_t rows = f.read(x_).rows;
    const int64_t chunk_rows = f.scratch(logits_).rows;
    const Tensor losses = f.write(losses_);
    // At least once, since the table's gradient must be written even if there are no rows.
    for (int64_t first = 0; first == 0 || first < rows; first += chunk_rows) {
      const int64_t count = std::min(chunk_rows, rows - first);
      Chunk chunk{first, f.scratch(logits_).slice_rows(0, count), losses.slice_rows(first, count),
                  f.read(grad_scale_)};
      chunk.labels = chunk.of(f.share_of(f.read(labels_), rows_));
      if (grad_scale_ && !total_) chunk.grad_scale = chunk.of(chunk.grad_scale);
      f.run(scores(chunk.of(f.read(x_)), f.read(classifier_.table), f.read(classifier_.bias),
                   classifier_.scale, chunk.logits));
      score_(f, chunk);
      if (grad_scale_) carry_back(f, chunk);
    }
    if (total_ && counts_) f.run(kernels::Sum{.x = losses, .total = f.update(total_)});
  }

 private:
  void carry_back(Frame& f, const Chunk& chunk) const {
    if (dx_) {
      f.run(kernels::Matmul{.a = chunk.logits,
                            .b = f.read(classifier_.table),
                            .out = chunk.of(f.write(dx_)),
                            .scale = classifier_.scale});
    }
    if (const auto [grad_table, accumulate] = f.gradient(classifier_.table); grad_table) {
      f.run(kernels::Matmul{.a = chunk.logits,
                            .b = chunk.of(f.read(x_)),
                            .out = grad_table,
                            .transpose_a = true,
                            .accumulate = accumulate,
                            .scale = classifier_.scale});
    }
    if (const auto [grad_bias, accumulate] = f.gradient(classifier_.bias); grad_bias) {
      f.run(kernels::ColumnSum{chunk.logits, grad_bias, accumulate});
    }
  }

  Value x_;
  Rows rows_;
  Classifier classifier_;
  Value labels_;
  Value total_;
  bool counts_;  // of the ranks that have the same rows, only one adds them to the total
  Score score_;
  Value logits_;
  Value losses_;
  Value grad_scale_;
  Value dx_;
};

// A few numbers for each row go between the ranks, in place of its logits.
void run_split(Frame& f, const kernels::CrossEntropy& loss, const OwnClasses& own,
               Value summaries) {
  const int64_t rows = loss.logits.rows;
  const Tensor all{f.scratch(summaries).data, DType::f32, own.parts * rows,
                   kernels::SummariseLogits::columns};
  f.run(kernels::SummariseLogits{loss.logits, loss.labels, own.first, own.count,
                                 all.slice_rows(own.part * rows, rows)});
  f.complete(summaries, Peers::tensor, {Collective::all_gather, all});
  f.run(kernels::SplitCrossEntropy{loss, own.first, all});
}

ChunkedLoss softmax_loss(Graph& graph, Value x, const Classifier& classifier, Value labels,
                         Value total, Value hits) {
  const OwnClasses own(graph, classifier);
  x = spread(graph, x, own.spread());
  const auto for_each_row = [&](const char* name, int64_t cols) {
    return cols > 0 ? graph.add_value({name, DType::f32, graph[x].rows, cols}) : Value{};
  };
  const Value row_hits = for_each_row("hits", hits ? 1 : 0);
  const Value summaries =
      for_each_row("summaries", own.parts > 1 ? own.parts * kernels::SummariseLogits::columns : 0);
  const auto score = [=](Frame& f, const ChunkedLoss::Chunk& chunk) {
    const Tensor chunk_hits = hits ? chunk.of(f.scratch(row_hits)) : Tensor{};
    const kernels::CrossEntropy loss{chunk.logits, chunk.labels,     own.count,
                                     chunk.losses, chunk.grad_scale, chunk_hits};
    summaries ? run_split(f, loss, own, summaries) : f.run(loss);
    if (hits && own.part == 0) f.run(kernels::Sum{.x = chunk_hits, .total = f.update(hits)});
  };
  return {graph, x, classifier, labels, total, score};
}

// Every rank gets all of them, in a value that `make` makes for so many rows and columns.
template <class Make>
Value add_logits(Graph& graph, Value x, const Classifier& classifier, const Make& make) {
  x = spread(graph, x, Spread::whole);
  const OwnClasses own(graph, classifier);
  const Rows rows = graph[x].rows;
  const int64_t padded = graph.largest(classifier.table).rows;
  const Value y = make(rows, own.parts * padded);
  const Value bias = classifier.bias ? graph.add_value({"bias", DType::f32, 1, padded}) : Value{};
  const Value parts = own.parts > 1 ? graph.like(y, "each rank's logits") : Value{};
  graph.add(graph[y].name, [=, table = graph.parameter_of(classifier.table)](Frame& f) {
    const Tensor all = f.write(y);
    const Tensor stack{f.scratch(parts).data, DType::f32, own.parts * all.rows, padded};
    const auto of_part = [&](int part) { return stack.slice_rows(part * all.rows, all.rows); };
    if (bias) f.run(kernels::Copy{f.read(classifier.bias), f.scratch(bias)});
    f.run(scores(f.read(x), f.read(classifier.table), f.scratch(bias), classifier.scale,
                 parts ? of_part(own.part) : all));
    if (!parts) return;
    f.complete(parts, Peers::tensor, {Collective::all_gather, stack});
    for (int part = 0; part < own.parts; ++part) {
      const auto [first, count] = table.range_of(part);
      f.run(kernels::Copy{of_part(part).slice_cols(0, count), all.slice_cols(first, count)});
    }
  });
  return y;
}

}  // namespace

void cross_entropy(Graph& graph, const std::string& name, Value x, const Classifier& classifier,
                   Value labels, Value total, Value hits) {
  softmax_loss(graph, x, classifier, labels, total, hits).add_summed(graph, name);
}

Value negative_log_likelihoods(Graph& graph, const std::string& name, Value x,
                               const Classifier& classifier, Value labels) {
  const ChunkedLoss loss = softmax_loss(graph, x, classifier, labels, {}, {});
  const bool is_split = OwnClasses(graph, classifier).parts > 1;
  graph.add(name, loss, [=](Backward& backward) {
    const Value weights = backward.take(loss.losses());
    // Each rank holds one term of them, and its classes need the sum.
    if (is_split) {
      backward.add([=](Frame& f) {
        f.complete(weights, Peers::tensor, {Collective::all_reduce, f.update(weights)});
      });
    }
    loss.add_derivative(backward, weights);
  });
  return loss.losses();
}

void pointwise_loss(Graph& graph, const std::string& name, kernels::PointwiseLoss::Kind kind,
                    Value x, const Classifier& classifier, Value labels, Value targets,
                    Value total) {
  x = spread(graph, x, Spread::over_all);
  const auto score = [=, rows = graph[x].rows](Frame& f, const ChunkedLoss::Chunk& chunk) {
    f.run(kernels::PointwiseLoss{chunk.logits, chunk.labels, chunk.losses, chunk.grad_scale,
                                 targets ? chunk.of(f.share_of(f.read(targets), rows)) : Tensor{},
                                 kind});
  };
  ChunkedLoss(graph, x, classifier, labels, total, score).add_summed(graph, name);
}

void pairwise_loss(Graph& graph, const std::string& name, Value token_losses, const Pairs& pairs,
                   Value total) {
  const Value x = spread(graph, token_losses, Spread::whole);
  const bool trains = graph.mode() == Mode::training;
  const Rows rows = graph[pairs.labels].rows;
  const Value losses = graph.add_value({name + ".losses", DType::f32, rows, 1});
  const Value results = trains ? Value{}
                               : graph.declare({name, DType::f32, rows,
                                                kernels::PairwiseLoss::columns, Storage::lasting});
  const Value grad_scale = trains ? grad_scale_input(graph) : Value{};
  // All ranks have all rows now, so one counts the loss and holds its whole gradient.
  const bool counts = graph.mesh().rank % graph.mesh().row_parts() == 0;
  const auto work = [=](Value dx) -> Work {
    return [=](Frame& f) {
      if (dx) f.run(kernels::Zero{f.write(dx)});
      f.run(kernels::PairwiseLoss{f.read(x), f.read(pairs.offsets), f.read(pairs.labels),
                                  f.read(pairs.baselines), pairs.beta, f.scratch(losses),
                                  f.write(results), counts ? f.read(grad_scale) : Tensor{},
                                  f.write(dx)});
      if (counts) f.run(kernels::Sum{.x = f.scratch(losses), .total = f.update(total)});
    };
  };
  if (!trains) return graph.add(name, work({}));
  graph.add(name, {}, [=](Backward& backward) { backward.add(work(backward.to(x))); });
}

void logits(Graph& graph, const std::string& name, Value x, const Classifier& classifier) {
  add_logits(graph, x, classifier, [&](const Rows& rows, int64_t cols) {
    return graph.declare({name, DType::f32, rows, cols, Storage::lasting});
  });
}

void choose_tokens(Graph& graph, Value x, const Classifier& classifier,
                   const kernels::Sampling& sampling, int64_t ranked) {
  const Value all = add_logits(graph, x, classifier, [&](const Rows& rows, int64_t cols) {
    return graph.add_value({"logits", DType::f32, rows, cols});
  });
  const Rows rows = graph[all].rows;
  const Value adjusted = graph.input(Choice::adjusted, extents::adjustments);
  const Value ends = graph.input(Choice::adjusted_ends, rows);
  const Value penalties = graph.real_input(Choice::penalties, rows);
  const Value draws = graph.real_input(Choice::draws, rows);
  const auto result = [&](const char* name, DType dtype, int64_t cols) {
    return cols > 0 ? graph.declare({name, dtype, rows, cols, Storage::lasting}) : Value{};
  };
  const Value tokens = result(Choice::result, DType::i32, std::max<int64_t>(ranked, 1));
  const Value scores = result(Choice::scores, DType::f32, ranked);
  graph.add(Choice::result, [=](Frame& f) {
    f.run(kernels::ChooseTokens{f.update(all), classifier.classes, f.read(adjusted), f.read(ends),
                                f.read(penalties), sampling, f.read(draws), f.write(tokens),
                                f.write(scores)});
  });
}

}  // namespace lockstep::ops
