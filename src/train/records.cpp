#include "train/records.h"

#include <fmt/format.h>

#include <cmath>

namespace lockstep {
namespace {

// JSON has no word for infinity or NaN.
std::string number(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

}  // namespace

std::string StepRecord::json() const {
  return fmt::format(R"({{"event":"step","step":{},"loss":{},"grad_norm":{},"lr":{},)"
                     R"("loss_scale":{},"skipped":{},"tokens":{},"targets":{},"seconds":{:.6f},)"
                     R"("flops":{:.0f}}})",
                     step, number(loss), number(grad_norm), lr, loss_scale, skipped, tokens,
                     targets, seconds, flops);
}

Scalars StepRecord::scalars() const {
  return {{"train/loss", loss},
          {"train/grad_norm", grad_norm},
          {"train/lr", lr},
          {"train/loss_scale", loss_scale},
          {"train/skipped", skipped ? 1 : 0},
          {"train/tokens_per_second", static_cast<double>(tokens) / seconds}};
}

Scalars EvalRecord::scalars() const {
  Scalars all{{"eval/loss", loss}};
  for (const auto& [name, value] : metrics) all.emplace_back("eval/" + name, value);
  return all;
}

std::string EvalRecord::json() const {
  std::string text =
      fmt::format(R"({{"event":"eval","step":{},"loss":{},"examples":{},"targets":{})", step,
                  number(loss), examples, targets);
  for (const auto& [name, value] : metrics) text += fmt::format(R"(,"{}":{})", name, number(value));
  return text + '}';
}

std::string EvalRecord::for_people() const {
  std::string text = fmt::format("step {}: validation loss {:.4f}", step, loss);
  for (const auto& [name, value] : metrics) {
    text += fmt::format(", {} {:.{}f}", name, value, value < 1 ? 4 : 2);
  }
  return fmt::format("{}, on {} examples", text, examples);
}

}  // namespace lockstep
