#pragma once

#include <driver_types.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/simulator/violation.h"

// The device's queues. Work runs as late as it may: when the host waits, when a queue is full, or
// after the host has left it alone for long. Streams then take turns in a seeded order.
namespace lockstep::sim {

// Held by every call into the simulator.
class Lock {
 public:
  Lock();
  ~Lock();
};

// Runs one of a vendor's functions, and turns a violation into its status. All use 0 for success.
template <class Status, class Body>
Status vendor_call(const char* name, const Body& body) {
  const Lock lock;
  try {
    body();
    return Status{};
  } catch (const Violation<Status>& violation) {
    if (!violation.reason.empty()) complain(name + (": " + violation.reason));
    return violation.status;
  }
}

namespace streams {

struct Work {
  const char* name;
  std::function<bool()> attempt;
};

cudaStream_t create();
void destroy(cudaStream_t stream);  // its work still runs
bool exists(cudaStream_t stream);

// `attempt` is called once all before it in the stream have run, and again until it returns true.
// If it throws a Violation<cudaError_t>, the device has failed, or with cudaErrorNotReady the work
// never ends.
void enqueue(cudaStream_t stream, const char* name, std::function<bool()> attempt);
// In between, the stream's work is set aside and not run. It may only be kernels and fills.
void begin_capture(cudaStream_t stream);
std::vector<Work> end_capture(cudaStream_t stream);
void refuse_capture(cudaStream_t stream);

bool drained(cudaStream_t stream);
bool all_drained();

// How much work all streams have been given so far.
int64_t enqueued();

// Whether `done` holds. A host that keeps asking is waiting, and so lets some work run. That counts
// as a wait of the host if it asks about the newest work: with more queued, the device stays busy.
bool query(const std::function<bool()>& done, bool about_newest);
// Both run work until `done` holds or the device fails. The second counts as a wait of the host.
void run_until(const std::function<bool()>& done);
void block_until(const std::function<bool()>& done);

// The error that, once work has failed, every call returns until a reset.
cudaError_t failure();
void reset();

}  // namespace streams
}  // namespace lockstep::sim
