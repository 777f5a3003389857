if(NOT LOCKSTEP_HAS_CUDA)
  lockstep_library(cuda SOURCES absent.cpp workspace.cpp PUBLIC lockstep_kernels)
  return()
endif()

set(sources
  activation.cu adamw.cu attention.cu attention_backward.cu column_sum.cu copy.cu cross_entropy.cu
  dropout.cu embedding.cu flash_attention.cu flash_attention_backward.cu matmul_plain.cu muon.cu
  norm.cu pattern.cu relative_bias.cu rotary.cu sum.cu
  check_problems.cpp check_process.cpp check_product.cpp context.cpp device.cpp driver.cpp
  graphs.cpp matmul.cpp providers.cpp self_check.cpp staging.cpp stamps.cpp trial.cpp workspace.cpp)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(row_kernels ${sources})
list(FILTER row_kernels INCLUDE REGEX "\\.cu$")
list(FILTER row_kernels EXCLUDE REGEX "attention[a-z_]*\\.cu$")
lockstep_batch_cuda(sources row_kernels ${row_kernels})
# The simulator builds the same files.
set_property(GLOBAL PROPERTY LOCKSTEP_CUDA_SOURCES ${sources})

lockstep_library(cuda SOURCES ${sources} PUBLIC lockstep_kernels lockstep_cuda_vendor)

# ptxas' report and the PTX are kept beside each object, where tests/machine_code reads them.
target_compile_options(lockstep_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-v>)
set_property(TARGET lockstep_cuda PROPERTY CUDA_COMPILER_LAUNCHER
  ${PROJECT_SOURCE_DIR}/cmake/keep-ptxas-report.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
