// Times each kernel at the sizes of a GPT-2 124M step, as a share of a ceiling measured in the same
// run.
#include <benchmark/benchmark.h>
#include <sched.h>

#include <map>
#include <optional>

#include "bench/kernels/workloads.h"
#include "core/error.h"
#include "kernels/cost.h"

namespace lockstep::bench {
namespace {

constexpr const char* usage =
    "kernels_bench [--device=cpu|cuda] [--precision=fp32|fp16|bf16] [--threads=N]\n"
    "              [--sequences=N] [--length=N] [--dropout=RATE] [--clock=wall|cpu] [--toy]\n"
    "              [Google Benchmark's options]\n";

class Options {
 public:
  Options(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      const std::string argument = argv[i];
      const size_t equals = std::min(argument.find('='), argument.size());
      unread_[argument.substr(0, equals)] = argument.substr(std::min(equals + 1, argument.size()));
    }
  }

  bool flag(const std::string& name) { return unread_.erase(name) > 0; }

  // The index of the option's value among `choices`.
  size_t choice(const std::string& name, const std::vector<std::string>& choices, size_t usual) {
    const auto given = unread_.extract(name);
    if (!given) return usual;
    for (size_t i = 0; i < choices.size(); ++i) {
      if (choices[i] == given.mapped()) return i;
    }
    throw InputError("{}: cannot be '{}'", name, given.mapped());
  }

  double number(const std::string& name, double usual, double least, double most) {
    const auto given = unread_.extract(name);
    if (!given) return usual;
    char* end = nullptr;
    const double value = std::strtod(given.mapped().c_str(), &end);
    if (*end == '\0' && value >= least && value <= most) return value;
    throw InputError("{}: '{}' is not a number from {} to {}", name, given.mapped(), least, most);
  }

  void refuse_the_rest() const {
    if (!unread_.empty()) throw InputError("{}: unknown option", unread_.begin()->first);
  }

 private:
  std::map<std::string, std::string> unread_;
};

// A line for each workload, from its fastest repetition.
class Table : public benchmark::BenchmarkReporter {
 public:
  Table(const std::vector<Workload>& list, bool cpu_clock) : list_(list), cpu_clock_(cpu_clock) {}

  bool ReportContext(const Context&) override {
    fmt::print("{:<24}{:>10}{:>18}{:>12}{:>12}\n", "kernel", "ms", "rate", "of ceiling",
               "ms a step");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    if (runs.front().run_type != Run::RT_Iteration) return;
    double seconds = INFINITY;
    for (const Run& run : runs) {
      const double total = cpu_clock_ ? run.cpu_accumulated_time : run.real_accumulated_time;
      seconds = std::min(seconds, total / run.iterations);
    }
    for (const Workload& workload : list_) {
      if (workload.name == runs.front().run_name.function_name)
        print(workload, seconds, runs.front().counters);
    }
  }

  void Finalize() override {
    fmt::print("{:<64}{:>12.1f}\n", "a step of GPT-2", 1e3 * step_seconds_);
  }

 private:
  void print(const Workload& workload, double seconds, const benchmark::UserCounters& work) {
    const bool multiplies = work.at("flops") > 0;
    const std::string unit = multiplies ? "GFLOP/s" : "GB/s";
    const double rate = work.at(multiplies ? "flops" : "bytes") / seconds;
    if (workload.name.ends_with("_ceiling")) ceilings_[unit] = rate;
    const auto ceiling = ceilings_.find(unit);
    step_seconds_ += seconds * workload.calls_per_step;
    fmt::print(
        "{:<24}{:>10.3f}{:>10.1f} {:<7}{:>12}{:>12.1f}\n", workload.name, 1e3 * seconds, rate / 1e9,
        unit,
        ceiling == ceilings_.end() ? "" : fmt::format("{:.0f}%", 100 * rate / ceiling->second),
        1e3 * seconds * workload.calls_per_step);
    std::fflush(stdout);
  }

  const std::vector<Workload>& list_;
  bool cpu_clock_;
  std::map<std::string, double> ceilings_;  // by unit
  double step_seconds_ = 0;
};

// Google Benchmark calls a workload several times, so the last one's tensors are kept.
class Runner {
 public:
  explicit Runner(Device& device) : device_(device) {}

  void time(const Workload& workload, benchmark::State& state) {
    if (current_ != &workload) {
      current_ = &workload;
      kernel_ = workload.make(operands_.emplace(device_, "a benchmark"));
      operands_->run(kernel_);  // warms up
      device_.synchronize();
    }
    // One batch, so that a GPU's queue stays full and is waited for once.
    while (state.KeepRunningBatch(state.max_iterations)) {
      for (benchmark::IterationCount i = 0; i < state.max_iterations; ++i) device_.run(kernel_);
      device_.synchronize();
    }
    const kernels::Cost cost = kernels::cost_of(kernel_);
    state.counters["flops"] = cost.flops;
    state.counters["bytes"] = cost.bytes;
  }

 private:
  Device& device_;
  const Workload* current_ = nullptr;
  std::optional<Operands> operands_;
  kernels::Kernel kernel_;
};

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Sizes choose_sizes(Options& options, const DeviceInfo& device, bool toy) {
  Sizes s;
  if (toy) {
    s = {.sequences = 2,
         .length = 16,
         .width = 32,
         .head_size = 32,
         .layers = 1,
         .vocabulary = 100,
         .square = 64};
  } else if (device.kind == DeviceKind::cuda) {
    s = {.sequences = 32, .length = 1024, .head_rows = 8192, .square = 8192};
  }
  s.dtype = static_cast<DType>(options.choice("--precision", {"fp32", "fp16", "bf16"},
                                              static_cast<size_t>(device.fastest_precision)));
  s.sequences = options.number("--sequences", s.sequences, 1, 1 << 12);
  s.length = options.number("--length", s.length, 1, 1 << 16);
  s.dropout = options.number("--dropout", 0, 0, 0.9);
  s.head_rows = std::min(s.head_rows, s.tokens());
  return s;
}

void run(Options options) {
  const bool gpu = options.choice("--device", {"cpu", "cuda"}, 0) == 1;
  const bool cpu_clock = options.choice("--clock", {"wall", "cpu"}, 0) == 1;
  const bool toy = options.flag("--toy");
  const int threads = options.number("--threads", usable_cores(), 1, 1024);
  if (gpu && visible_gpus().count == 0)
    throw InputError("--device=cuda: {}", visible_gpus().why_none);
  const std::unique_ptr<Device> device = gpu ? open_gpu(0) : open_cpu(threads);
  const Sizes sizes = choose_sizes(options, device->info(), toy);
  options.refuse_the_rest();

  Runner runner(*device);
  const std::vector<Workload> list = workloads(sizes);
  for (const Workload& workload : list) {
    auto* entry = benchmark::RegisterBenchmark(
        workload.name.c_str(), [&](benchmark::State& state) { runner.time(workload, state); });
    entry->MeasureProcessCPUTime()->UseRealTime();
    if (toy) entry->Iterations(1);
  }
  fmt::print("{} ({}{}), {}, {} x {} tokens{}\n", device->info().name, device->info().model,
             gpu ? "" : fmt::format(", {} threads", threads), name_of(sizes.dtype), sizes.sequences,
             sizes.length, toy ? "; toy sizes, so the figures mean nothing" : "");
  Table table(list, cpu_clock);
  benchmark::RunSpecifiedBenchmarks(&table);
}

}  // namespace
}  // namespace lockstep::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, [] { fmt::print("{}", lockstep::bench::usage); });
  try {
    lockstep::bench::run({argc, argv});
  } catch (const lockstep::Error& error) {
    fmt::print(stderr, "kernels_bench: {}\n", error.what());
    return static_cast<int>(error.code());
  }
}
