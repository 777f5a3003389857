#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep::sim {

// When a planted fault strikes: at this occurrence of something on this rank, counting from 1.
// For NCCL, 0 is the set-up.
using Occurrence = int64_t;
inline constexpr Occurrence never = -1;

// What a planted fault is in. wmma runs on mma's hardware, and so shares its faults.
enum class Faulty { nothing, wgmma, mma, wmma, gemm };

// Read from the LOCKSTEP_SIM_* variables of docs/developers/simulator.md. A test may change them.
struct Settings {
  int rank = 0;
  int architecture = 90;
  std::vector<int> visible_gpus;  // their numbers on the node
  int64_t capacity = 0;
  uint64_t seed = 0;
  double patience = 0;  // seconds that queued work lies still unless the host waits for it
  std::string report_folder;

  bool no_algorithm = false;
  bool no_bias_algorithm = false;
  Faulty wrong = Faulty::nothing;
  Faulty traps = Faulty::nothing;
  Faulty hangs = Faulty::nothing;
  int driver_error = 0;      // what counting the GPUs gives
  bool has_no_code = false;  // for this architecture
  bool is_taken = false;     // by another process, in exclusive mode
  int nccl_version = 0;      // 0 for the header's
  int64_t nccl_bytes = 0;    // what each kind of collective takes of the GPU at its first large use
  bool abort_hangs = false;
  Occurrence launch_fails = never;
  Occurrence gemm_overflows = never;
  Occurrence nccl_stalls = never;
  Occurrence nccl_fails = never;
  Occurrence nccl_overflows = never;
};
Settings& settings();

// Traps or hangs if it was told to, and says whether this is to be wrong.
bool meets_fault(Faulty place);

// The next of the seeded numbers that decide every order.
uint64_t next_random();

// What the report file holds.
struct Counters {
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t bytes_at_last_launch = 0;
  int64_t allocations = 0;
  int64_t launches = 0;
  int64_t gemms = 0;
  int64_t graph_launches = 0;  // what they replay is not counted again
  int64_t launches_run = 0;    // for the planted faults, with what graphs replay
  int64_t gemms_run = 0;
  int64_t graph_captures = 0;
  int64_t gemm_searches = 0;
  int64_t collectives = 0;
  int64_t collective_bytes = 0;  // this rank's inputs to them
  bool may_use_nvls = false;
  int64_t library_bytes = 0;  // of the GPU's memory; not in the report
  int64_t bytes_to_device = 0;
  int64_t bytes_to_host = 0;
  int64_t pageable_copies = 0;
  int64_t host_waits = 0;    // for the newest work, which leaves the device idle
  int64_t vain_queries = 0;  // of any stream or event; not in the report
};
Counters& counters();

}  // namespace lockstep::sim
