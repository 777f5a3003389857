#include "tests/simulator/settings.h"

#include <driver_types.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <string_view>

#include "core/error.h"
#include "core/random.h"
#include "tests/simulator/violation.h"

namespace lockstep::sim {
namespace {

std::optional<int64_t> parse(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < 0) return std::nullopt;
  return value;
}

int64_t number(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return otherwise;
  if (const auto value = parse(text)) return *value;
  throw InputError("{}: '{}' is not a whole number", variable, text);
}

Occurrence occurrence(const char* variable, int this_rank) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return never;
  const std::string_view text = value;
  const size_t colon = text.find(':');
  const auto rank = parse(text.substr(0, colon));
  const auto at = parse(colon == std::string_view::npos ? "" : text.substr(colon + 1));
  if (!rank || !at) throw InputError("{}: '{}' is not RANK:NUMBER", variable, text);
  return *rank == this_rank ? *at : never;
}

Faulty faulty_part(const char* variable, int this_rank) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return Faulty::nothing;
  const std::string_view text = value;
  const auto rank = parse(text.substr(0, text.find(':')));
  for (const auto& [ending, part] : {std::pair{":wgmma", Faulty::wgmma},
                                     {":mma", Faulty::mma},
                                     {":wmma", Faulty::wmma},
                                     {":gemm", Faulty::gemm}}) {
    if (rank && text.ends_with(ending)) return *rank == this_rank ? part : Faulty::nothing;
  }
  throw InputError("{}: '{}' is not RANK:wgmma, mma, wmma or gemm", variable, text);
}

// As the driver reads CUDA_VISIBLE_DEVICES: the list ends before the first entry that is no GPU.
std::vector<int> visible_among(int gpus) {
  std::vector<int> visible;
  const char* value = std::getenv("CUDA_VISIBLE_DEVICES");
  if (value == nullptr) {
    visible.resize(gpus);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  for (std::string_view rest = value; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(','));
    const auto gpu = parse(entry);
    if (!gpu || *gpu >= gpus) break;
    visible.push_back(static_cast<int>(*gpu));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
  }
  return visible;
}

void write_report() {
  const Counters& count = counters();
  if (count.allocations == 0) return;  // a launcher, which only counted the GPUs
  std::error_code ignored;
  std::filesystem::create_directories(settings().report_folder, ignored);
  const auto path = fmt::format("{}/rank-{}.json", settings().report_folder, settings().rank);
  FILE* file = std::fopen(path.c_str(), "w");
  if (file == nullptr) return std::perror(path.c_str());
  const nlohmann::json report{{"bytes_at_last_launch", count.bytes_at_last_launch},
                              {"peak_bytes", count.peak_bytes},
                              {"allocations", count.allocations},
                              {"launches", count.launches},
                              {"graph_launches", count.graph_launches},
                              {"graph_captures", count.graph_captures},
                              {"gemms", count.gemms},
                              {"gemm_searches", count.gemm_searches},
                              {"collectives", count.collectives},
                              {"collective_bytes", count.collective_bytes},
                              {"may_use_nvls", count.may_use_nvls},
                              {"bytes_to_device", count.bytes_to_device},
                              {"bytes_to_host", count.bytes_to_host},
                              {"pageable_copies", count.pageable_copies},
                              {"host_waits", count.host_waits}};
  fmt::print(file, "{}\n", report.dump());
  std::fclose(file);
}

Settings from_environment() {
  Settings read;
  read.rank = static_cast<int>(number("OMPI_COMM_WORLD_RANK", number("SLURM_PROCID", 0)));
  read.architecture = static_cast<int>(number("LOCKSTEP_SIM_ARCH", 90));
  if (const int sm = read.architecture; sm != 70 && sm != 75 && sm != 80 && sm != 86 && sm != 90) {
    throw InputError("LOCKSTEP_SIM_ARCH: {} is not 70, 75, 80, 86 or 90", sm);
  }
  const int64_t local_ranks = number("OMPI_COMM_WORLD_LOCAL_SIZE", 1);
  read.visible_gpus = visible_among(static_cast<int>(number("LOCKSTEP_SIM_GPUS", local_ranks)));
  read.capacity = number("LOCKSTEP_SIM_MEMORY_MIB", 4096) << 20;
  read.seed = draw(number("LOCKSTEP_SIM_SEED", 0), read.rank);
  read.patience = static_cast<double>(number("LOCKSTEP_SIM_PATIENCE_MS", 500)) / 1000;
  read.no_algorithm = number("LOCKSTEP_SIM_NO_ALGORITHM", 0) != 0;
  read.abort_hangs = number("LOCKSTEP_SIM_ABORT_HANGS", 0) != 0;
  read.wrong = faulty_part("LOCKSTEP_SIM_WRONG", read.rank);
  read.traps = faulty_part("LOCKSTEP_SIM_TRAPS", read.rank);
  read.hangs = faulty_part("LOCKSTEP_SIM_HANGS", read.rank);
  read.driver_error = static_cast<int>(number("LOCKSTEP_SIM_DRIVER_ERROR", 0));
  read.has_no_code = number("LOCKSTEP_SIM_NO_CODE", 0) != 0;
  read.nccl_version = static_cast<int>(number("LOCKSTEP_SIM_NCCL_VERSION", 0));
  read.nccl_bytes = number("LOCKSTEP_SIM_NCCL_MIB", 0) << 20;
  // What follows counts a rank's own work, and not that of the child that runs its self-checks.
  if (std::getenv("LOCKSTEP_SELF_CHECK_GPU") != nullptr) {
    read.is_taken = number("LOCKSTEP_SIM_EXCLUSIVE", 0) != 0;
    return read;
  }
  read.launch_fails = occurrence("LOCKSTEP_SIM_LAUNCH_FAILS", read.rank);
  read.gemm_overflows = occurrence("LOCKSTEP_SIM_GEMM_OVERFLOWS", read.rank);
  read.nccl_stalls = occurrence("LOCKSTEP_SIM_NCCL_STALLS", read.rank);
  read.nccl_fails = occurrence("LOCKSTEP_SIM_NCCL_FAILS", read.rank);
  read.nccl_overflows = occurrence("LOCKSTEP_SIM_NCCL_OVERFLOWS", read.rank);
  if (const char* folder = std::getenv("LOCKSTEP_SIM_REPORT")) {
    read.report_folder = folder;
    std::atexit(write_report);
  }
  return read;
}

}  // namespace

// The simulator's state is never destroyed: its thread may still run while the process exits.
Settings& settings() {
  static auto* const current = new Settings(from_environment());
  return *current;
}

bool meets_fault(Faulty place) {
  if (settings().traps == place) refuse(cudaErrorIllegalInstruction, "told to trap");
  if (settings().hangs == place) throw Violation<cudaError_t>{cudaErrorNotReady, "told to hang"};
  return settings().wrong == place;
}

uint64_t next_random() {
  static uint64_t drawn = 0;
  return draw(settings().seed, drawn++);
}

Counters& counters() {
  static Counters current;
  return current;
}

}  // namespace lockstep::sim
