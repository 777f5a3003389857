set(Boost_USE_STATIC_LIBS ON)  # a switch of fibers is only a few instructions
find_package(Boost REQUIRED COMPONENTS context)

lockstep_library(simulator
  SOURCES settings.cpp memory.cpp streams.cpp threads.cpp instructions.cpp bulk.cpp wgmma.cpp
          wmma.cpp gemm.cpp runtime.cpp error_texts.cpp graphs.cpp cublas_lt.cpp
  PUBLIC lockstep_core lockstep_cuda_headers
  PRIVATE Boost::context nlohmann_json::nlohmann_json)
target_link_options(lockstep_simulator INTERFACE LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/shared.ld)
# The simulator runs only where it was built.
set_source_files_properties(memory.cpp instructions.cpp wgmma.cpp wmma.cpp gemm.cpp fabric.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-march=native")

# Makes a target's .cu files into C++ for the simulator, and hides the real primitives.cuh.
function(lockstep_simulate target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set(options -include ${PROJECT_SOURCE_DIR}/tests/simulator/device_code.h
    -fdata-sections -fno-strict-aliasing -Wno-unknown-pragmas)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/tests/simulator/shadow)
endfunction()

get_property(cuda_sources GLOBAL PROPERTY LOCKSTEP_CUDA_SOURCES)
lockstep_library(cuda_sim SOURCES ${cuda_sources} PUBLIC lockstep_kernels lockstep_simulator)
target_compile_options(lockstep_cuda_sim PRIVATE -O1)
lockstep_simulate(lockstep_cuda_sim)

get_target_property(nccl_sources lockstep_nccl SOURCES)
list(TRANSFORM nccl_sources PREPEND ${PROJECT_SOURCE_DIR}/src/comm/)
lockstep_library(nccl_sim SOURCES ${nccl_sources} PUBLIC lockstep_comm lockstep_cuda_sim)

lockstep_test(simulator SOURCES kernels_test.cu libraries_test.cpp LINKS lockstep_simulator)
lockstep_simulate(simulator_test)

lockstep_test(vendor SOURCES vendor_test.cpp LINKS lockstep_cuda_vendor lockstep_core)

if(NOT LOCKSTEP_HAS_NCCL)
  return()
endif()
target_sources(lockstep_simulator PRIVATE fabric.cpp nccl.cpp)
target_sources(simulator_test PRIVATE nccl_test.cpp)
target_compile_definitions(vendor_test PRIVATE LOCKSTEP_NCCL_LIBRARY="${NCCL_LIBRARY}")

lockstep_pytest(simulator_orders test_orders.py PROCESSORS 2)
if(LOCKSTEP_BENCHMARKS)
  lockstep_pytest(gpu_acceptance test_acceptance.py PROCESSORS 2)
endif()
