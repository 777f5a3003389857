# gpu_workspace_bytes comes with the CUDA back end, or what stands in for it, in the program.
lockstep_library(plan PUBLIC lockstep_graph PRIVATE lockstep_cpu lockstep_ops)
