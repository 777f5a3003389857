#include "profile/profiler.h"

#include <algorithm>

#include "core/log.h"
#include "core/progress.h"
#include "files/files.h"
#include "profile/summary.h"

namespace lockstep {
namespace {

// They fault pages in and fill the libraries' caches.
constexpr int64_t warm_up_steps = 2;
// A trace of more would be too large to open.
constexpr int most_ranks_in_trace = 32;

// In Chrome's trace format: a process for each rank. Each event ends in a comma.
std::string trace_events(std::span<const TimedStep> steps, const World& world) {
  std::string text = fmt::format(
      R"({{"ph":"M","pid":{0},"name":"process_name","args":{{"name":"rank {0} on {1}"}}}},)",
      world.rank(), world.host());
  const auto event = [&](std::string_view name, std::string_view category, const auto& span,
                         const std::string& arguments) {
    text += fmt::format(R"({}{{"ph":"X","pid":{},"tid":0,"ts":{:.3f},"dur":{:.3f},"name":"{}",)"
                        R"("cat":"{}","args":{{{}}}}},)",
                        '\n', world.rank(), 1e6 * span.begin, 1e6 * (span.end - span.begin), name,
                        category, arguments);
  };
  for (const TimedStep& step : steps) {
    event(fmt::format("step {}", step.step), "step", step, "");
    for (const Span& span : step.spans) {
      event(span.cost.kind, phase_of(span), span,
            fmt::format(R"("node":"{}","shape":"{}","flops":{},"bytes":{})",
                        span.node != nullptr ? span.node->name : "", span.shape, span.cost.flops,
                        span.cost.bytes));
    }
    progress::beat();
  }
  return text;
}

std::string gather_trace(std::span<const TimedStep> steps, World& world) {
  const bool is_shown = world.rank() % ceil_div(world.size(), most_ranks_in_trace) == 0;
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  for (const std::string& part : world.all_gather(is_shown ? trace_events(steps, world) : "")) {
    text += part;
  }
  text.pop_back();
  return text + "]}\n";
}

std::vector<std::vector<double>> gather_phases(const ProfileSummary& summary, World& world) {
  const size_t count = summary.phases.size();
  std::vector<double> all(count * world.size());
  for (size_t i = 0; i < count; ++i) all[world.rank() * count + i] = summary.phases[i].seconds;
  world.sum(all);
  std::vector<std::vector<double>> by_rank;
  for (size_t first = 0; first < all.size(); first += count) {
    by_rank.emplace_back(&all[first], &all[first] + count);
  }
  return by_rank;
}

}  // namespace

Profiler::Profiler(const Deck& deck, Replica& replica, Peak& peak)
    : deck_(deck), replica_(replica), peak_(peak), active_(deck.train.profile) {
  if (!active_) return;
  replica.world().barrier();  // so that the ranks' clocks agree
  replica.executor().timeline().restart_clock();
}

void Profiler::begin_step(int64_t step) {
  if (active_) replica_.executor().timeline().begin_step(step);
}

void Profiler::end_step(double model_flops) {
  if (!active_) return;
  steps_.push_back(replica_.executor().timeline().end_step());
  steps_.back().model_flops = model_flops;
  if (std::ssize(steps_) == warm_up_steps + deck_.train.profile_steps) finish();
}

void Profiler::finish() {
  if (!std::exchange(active_, false) || steps_.empty()) return;
  progress::at("writing the profile");
  World& world = replica_.world();
  const auto timed = std::span(steps_).subspan(std::min(warm_up_steps, std::ssize(steps_) - 1));
  const ProfileSummary summary(timed);
  const DeviceInfo device = replica_.executor().device().info();
  const ProfileContext context{.device = device.model,
                               .has_queue = device.kind == DeviceKind::cuda,
                               .peak = peak_.flops_per_second(),
                               .phases_by_rank = gather_phases(summary, world)};
  const std::string trace = gather_trace(timed, world);
  const fs::path folder = deck_.output;
  world.on_first_rank([&] {
    const std::string text = as_text(summary, context);
    write_file(folder / "trace.json", trace);
    write_file(folder / "profile.txt", text);
    write_file(folder / "profile.json", as_json(summary, context));
    log::info("{}\nwrote profile.txt, profile.json and trace.json in {}",
              text.substr(0, text.find("\nnode ")), folder.string());
  });
  steps_ = {};
}

}  // namespace lockstep
