# gpu_workspace_bytes comes with the CUDA back end, or what stands in for it, in the program.
lockstep_library(plan
  SOURCES arena.cpp choose.cpp estimate.cpp flops.cpp gather.cpp gradients.cpp lora.cpp muon.cpp
    plan.cpp recompute.cpp units.cpp update.cpp
  PUBLIC lockstep_graph
  PRIVATE lockstep_cpu lockstep_ops)
