// CUDA graphs, captured from one stream.
#include <cuda_runtime_api.h>

#include "tests/simulator/settings.h"
#include "tests/simulator/streams.h"

struct CUgraph_st {
  std::vector<lockstep::sim::streams::Work> work;
};
struct CUgraphExec_st : CUgraph_st {};

using namespace lockstep::sim;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return vendor_call<cudaError_t>(__func__, [&] {
    if (mode != cudaStreamCaptureModeRelaxed) {
      refuse(cudaErrorNotSupported, "only the relaxed mode is simulated");
    }
    streams::begin_capture(stream);
    ++counters().graph_captures;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return vendor_call<cudaError_t>(__func__,
                                  [&] { *pGraph = new CUgraph_st{streams::end_capture(stream)}; });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return vendor_call<cudaError_t>(__func__, [&] {
    if (streams::failure() != cudaSuccess) refuse(streams::failure(), "");
    ++counters().graph_launches;
    for (const streams::Work& work : graphExec->work) {
      streams::enqueue(stream, work.name, work.attempt);
    }
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}
