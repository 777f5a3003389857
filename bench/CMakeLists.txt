find_package(benchmark REQUIRED)

lockstep_library(kernel_bench
  SOURCES kernels/main.cpp kernels/other_workloads.cpp kernels/workloads.cpp
  PUBLIC lockstep_cpu benchmark::benchmark)

# The library holds main. Each program only chooses what stands behind --device=cuda.
function(lockstep_kernel_bench name back_end)
  add_executable(${name} $<TARGET_OBJECTS:lockstep_kernel_bench>)
  target_link_libraries(${name} PRIVATE lockstep_cpu ${back_end} benchmark::benchmark)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endfunction()

lockstep_kernel_bench(kernels_bench lockstep_cuda)
if(TARGET lockstep_cuda_sim)
  lockstep_kernel_bench(kernels_sim_bench lockstep_cuda_sim)
endif()

foreach(folder comm files)
  set(name ${folder}_bench)
  add_executable(${name} ${folder}/main.cpp)
  target_link_libraries(${name} PRIVATE ${LOCKSTEP_BEFORE_GPU} lockstep_cpu lockstep_nccl
    benchmark::benchmark)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endforeach()

if(LOCKSTEP_TESTS)
  add_test(NAME kernels_bench COMMAND kernels_bench --toy --threads=1)
  set_tests_properties(kernels_bench PROPERTIES LABELS unit TIMEOUT 120)
  lockstep_pytest(benchmarks ${PROJECT_SOURCE_DIR}/tests/bench/test_benchmarks.py PROCESSORS 2)
endif()
