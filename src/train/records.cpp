#include "train/records.h"

#include <fmt/core.h>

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
