#pragma once

#include <driver_types.h>
#include <vector_types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

// Runs kernels. Each CUDA thread is a fiber that goes on until it meets a barrier or an operation
// of its whole warp. A warp runs all the way to the barrier before the next one starts, and blocks,
// warps and lanes take their turns in a seeded order.
namespace lockstep::sim {

inline constexpr int warp_size = 32;

// A place in a kernel's source. As a default argument, it is the caller's.
struct Site {
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
  const char* file = nullptr;
  int line = 0;
};

struct Launch {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  std::function<void()> thread;
};

// Makes each host pointer in a kernel's argument fault when it is used, as it would on a GPU.
void trap_host_pointers(void* argument, size_t bytes);
// Queues it, or leaves an error for cudaGetLastError.
void launch(const void* kernel, const Launch& launch, cudaStream_t stream);

// Throws a Violation<cudaError_t> if the kernel misbehaves.
void run_grid(const Launch& launch);
// Explains a fault of the host in device memory, and turns one of a kernel into a violation.
void catch_segmentation_faults();

// The rest is for the running thread.
inline uint3 thread_index;
inline uint3 block_index;
inline dim3 block_size;
inline dim3 grid_size;

void* dynamic_shared_memory();
bool in_shared_memory(const void* start, size_t bytes);
// Dynamic shared memory as instructions address it, and back.
uint32_t shared_address(const void* pointer);
void* shared_memory_at(uint32_t address);

void meet_block(Site site);
// Once all lanes have brought their operands, `operation` runs, once.
using WarpOperation = void (*)(const std::array<void*, warp_size>& operands);
void meet_warp(WarpOperation operation, void* operands, Site site);
// By the whole warp, while the block's others take their turns: until the phase of this parity has
// ended in that mbarrier.
void await_phase(void* barrier, uint32_t parity, Site site);
// The four warps of a warpgroup must have come here equally often by the next barrier.
void meet_warpgroup(Site site);

// cp.async. Zeros land if `from` is null.
void start_copy(void* to, const void* from);
void commit_copies();
void land_copies(int groups_left_pending);

}  // namespace lockstep::sim
