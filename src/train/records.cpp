#include "train/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {

double round_to_microseconds(double seconds) { return std::round(1e6 * seconds) / 1e6; }

double Routing::imbalance() const {
  double worst = 0;
  for (const std::vector<int64_t>& layer : loads) {
    const auto all = static_cast<double>(std::reduce(layer.begin(), layer.end()));
    if (all > 0)
      worst =
          std::max(worst, static_cast<double>(std::ranges::max(layer) * std::ssize(layer)) / all);
  }
  return worst;
}

// What is not finite becomes null.
std::string StepRecord::json(const OrderedJson& more_fields) const {
  nlohmann::ordered_json record{{"event", "step"},
                                {"step", step},
                                {"loss", loss},
                                {"grad_norm", grad_norm},
                                {"lr", lr},
                                {"loss_scale", loss_scale},
                                {"skipped", skipped},
                                {"tokens", tokens},
                                {"targets", targets},
                                {"seconds", round_to_microseconds(seconds)},
                                {"flops", std::round(flops)}};
  if (!routing.loads.empty()) record["expert_imbalance"] = routing.imbalance();
  if (routing.balancing_loss) record["balancing_loss"] = *routing.balancing_loss;
  for (const auto& [name, count] : discards) record[name] = count;
  record.update(more_fields);
  return record.dump();
}

Scalars StepRecord::scalars() const {
  Scalars all{{"train/loss", loss},
              {"train/grad_norm", grad_norm},
              {"train/lr", lr},
              {"train/loss_scale", loss_scale},
              {"train/skipped", skipped ? 1 : 0},
              {"train/tokens_per_second", static_cast<double>(tokens) / seconds}};
  if (!routing.loads.empty()) all.emplace_back("train/expert_imbalance", routing.imbalance());
  if (routing.balancing_loss) all.emplace_back("train/balancing_loss", *routing.balancing_loss);
  return all;
}

Scalars EvalRecord::scalars() const {
  Scalars all{{"eval/loss", loss}};
  for (const auto& [name, value] : metrics) all.emplace_back("eval/" + name, value);
  for (const auto& [name, value] : sources) all.emplace_back("eval_loss/" + name, value);
  return all;
}

std::string EvalRecord::json(const OrderedJson& more_fields) const {
  nlohmann::ordered_json record{{"event", "eval"},
                                {"step", step},
                                {"loss", loss},
                                {"examples", examples},
                                {"targets", targets}};
  for (const auto& [name, value] : metrics) record[name] = value;
  for (const auto& [name, value] : sources) record["sources"][name] = value;
  for (const auto& [name, count] : discards) record[name] = count;
  record.update(more_fields);
  return record.dump();
}

OrderedJson EvalRecord::tables_json() const {
  OrderedJson all = OrderedJson::object();
  for (const ScoreTable& table : tables) {
    all["tables"].push_back({{"title", table.title},
                             {"heading", table.heading},
                             {"rows", table.rows},
                             {"counts", table.holds_counts}});
  }
  return all;
}

std::string EvalRecord::for_people() const {
  std::string text = fmt::format("step {}: validation loss {:.4f}", step, loss);
  for (const auto& [name, value] : metrics) {
    text += fmt::format(", {} {:.{}f}", name, value, value < 1 ? 4 : 2);
  }
  text += fmt::format(", on {} examples", examples);
  for (const auto& [name, value] : sources) text += fmt::format("; {} {:.4f}", name, value);
  return text;
}

double EvalRecord::badness(const std::string& metric) const {
  if (metric == "loss" || metric == "perplexity") return loss;
  const auto found = std::ranges::find(metrics, metric, &Scalars::value_type::first);
  if (found != metrics.end()) return -found->second;
  throw SharedError(ExitCode::bad_input,
                    fmt::format("train.best_metric: the validation data gives no {}", metric));
}

OrderedJson mesh_json(const Mesh& mesh) {
  return {{"data", mesh.data},
          {"tensor", mesh.tensor},
          {"context", mesh.context},
          {"pipeline", mesh.pipeline},
          {"experts", mesh.experts}};
}

}  // namespace lockstep
