#include "train/metrics_logger.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>

#include "comm/agreement.h"
#include "core/log.h"
#include "core/progress.h"
#include "files/json.h"
#include "job/job_log.h"

namespace lockstep {
namespace {

// A record of the ranks has numbers for each, so a long run makes one only now and then.
constexpr int64_t fewest_rank_records = 100;
constexpr int64_t most_steps_between_rank_records = 100;

// Seconds since 1970, to the millisecond.
double unix_time() {
  using namespace std::chrono;
  const auto now = duration_cast<milliseconds>(system_clock::now().time_since_epoch());
  return static_cast<double>(now.count()) / 1000;
}

// Each rank's figures: a row for each kind, and a column for each rank.
std::vector<std::vector<double>> gather_figures(World& world, const std::vector<double>& own) {
  const auto ranks = static_cast<size_t>(world.size());
  std::vector<double> all(own.size() * ranks);
  for (size_t kind = 0; kind < own.size(); ++kind) all[kind * ranks + world.rank()] = own[kind];
  world.sum(all);
  std::vector<std::vector<double>> rows;
  for (auto row = all.begin(); row != all.end(); row += world.size()) {
    rows.emplace_back(row, row + world.size());
  }
  return rows;
}

// A line that a kill tore in half is no record.
bool precedes(const std::string& line, const RunState& state) {
  const Json record = Json::parse(line, nullptr, false);
  const Json& step = member(record, "step");
  if (!step.is_number_integer()) return false;
  return step <= (member(record, "event") == "eval" ? state.evaluated_step : state.step);
}

GrowingFile continued_from(const RunState& state, const fs::path& path) {
  AtomicFile kept(path);
  std::ifstream old(path);
  const bool is_new = !old && errno == ENOENT;
  for (std::string line; std::getline(old, line); progress::beat()) {
    if (precedes(line, state)) kept.write(line + '\n');
  }
  if (!is_new && !old.eof())
    throw StorageError("{}: cannot read: {}", path.string(), std::strerror(errno));
  kept.commit();
  return GrowingFile(path);
}

}  // namespace

MetricsLogger::MetricsLogger(const fs::path& output, Replica& replica, const RunState& state,
                             int64_t total_steps)
    : replica_(replica), output_(output), first_step_(state.step + 1), total_steps_(total_steps) {
  const DeviceInfo device = replica.executor().device().info();
  if (device.kind == DeviceKind::cuda) sensors_.emplace(device.identity);
  replica.world().on_first_rank([&] {
    // Step 0 has an evaluation at most, which a new run makes again.
    files_ = Files{continued_from(state, output / "metrics.jsonl"),
                   continued_from(state, output / "ranks.jsonl"),
                   EventFile(output / "tensorboard", state.step == 0 ? 0 : first_step_)};
    const Plan& plan = replica.plan();
    const nlohmann::ordered_json record{{"event", "start"},
                                        {"step", state.step},
                                        {"steps", total_steps},
                                        {"ranks", plan.mesh().ranks()},
                                        {"mesh", mesh_json(plan.mesh())},
                                        {"device", name_of(plan.request.device)},
                                        {"precision", name_of(plan.request.dtype)},
                                        {"planned_bytes", plan.memory.peak()},
                                        {"time", unix_time()},
                                        {"version", build_identity()}};
    files_->ranks.append(record.dump() + '\n');
  });
}

void MetricsLogger::add(const StepRecord& record, double busy_seconds) {
  const int64_t interval =
      std::clamp<int64_t>(total_steps_ / fewest_rank_records, 1, most_steps_between_rank_records);
  const bool is_detailed =
      record.step == first_step_ || record.step == total_steps_ || record.step % interval == 0;
  if (files_) {
    OrderedJson stamp{{"time", unix_time()}};
    if (record.step == first_step_) stamp["version"] = build_identity();
    if (is_detailed && !record.routing.loads.empty()) stamp["expert_loads"] = record.routing.loads;
    files_->metrics.append(record.json(stamp) + '\n');
    files_->events.add(record.step, record.scalars());
  }
  busy_seconds_ += busy_seconds;
  ++steps_;
  if (is_detailed) add_ranks(record.step);
}

void MetricsLogger::add(const EvalRecord& record) {
  if (!files_) return;
  files_->metrics.append(record.json({{"time", unix_time()}}) + '\n');
  if (!record.tables.empty())
    write_file(output_ / "evaluation.json", record.json(record.tables_json()) + '\n');
  files_->events.add(record.step, record.scalars());
}

void MetricsLogger::add_ranks(int64_t step) {
  const double seconds = std::exchange(busy_seconds_, 0) / std::exchange(steps_, 0);
  const auto figures =
      gather_figures(replica_.world(),
                     {round_to_microseconds(seconds), static_cast<double>(replica_.used_bytes())});
  OrderedJson record{{"event", "ranks"},
                     {"step", step},
                     {"seconds", figures[0]},
                     {"bytes", std::vector<int64_t>(figures[1].begin(), figures[1].end())},
                     {"time", unix_time()}};
  if (sensors_) record.update(gather_gpu_readings());
  share_warnings(replica_.world());
  if (files_) files_->ranks.append(record.dump() + '\n');
}

OrderedJson MetricsLogger::gather_gpu_readings() {
  const GpuReading own = sensors_.value().take();
  if (own.is_impaired()) {
    const DeviceInfo card = replica_.executor().device().info();
    log::warn_once(fmt::format(
        "{} of {} is throttled ({}); have the cooling and power supply of {} checked", card.name,
        replica_.world().host(), fmt::join(own.throttle_names(), ", "), card.identity));
  }
  const auto figures = gather_figures(
      replica_.world(), {std::round(own.watts), std::round(own.megahertz), std::round(own.celsius),
                         static_cast<double>(own.throttles)});
  std::vector<GpuReading> cards;
  cards.reserve(replica_.world().size());
  for (int rank = 0; rank < replica_.world().size(); ++rank) {
    cards.push_back({figures[0][rank], figures[1][rank], figures[2][rank],
                     static_cast<uint64_t>(figures[3][rank])});
  }
  gpu_summary_ = summary_of(cards);
  return record_of(cards);
}

}  // namespace lockstep
