set(cases attention_cases.cpp cases.cpp choice_cases.cpp expert_cases.cpp loss_cases.cpp
  matmul_cases.cpp position_cases.cpp recurrent_cases.cpp row_cases.cpp update_cases.cpp)
lockstep_library(kernel_cases
  SOURCES ${cases} large_cases.cpp mirror.cpp reference.cpp reference_attention.cpp
          reference_experts.cpp reference_positions.cpp reference_recurrent.cpp reference_rows.cpp
          reference_updates.cpp rig.cpp
  PUBLIC lockstep_kernels
  PRIVATE GTest::gtest)
# Only the large cases, the reference and the rig run for long enough to repay optimising.
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -O0)

lockstep_test(kernels_cpu
  SOURCES cpu_device_test.cpp cpu_test.cpp reference_test.cpp
  LINKS lockstep_kernel_cases lockstep_cpu PkgConfig::highway)

# Its own objects take the place of the library's.
get_property(products GLOBAL PROPERTY LOCKSTEP_BF16_PRODUCTS)
if(products)
  lockstep_test(kernels_emulated
    SOURCES emulated_bf16.cpp emulated_test.cpp ${products}
    LINKS lockstep_kernel_cases lockstep_cpu)
  target_compile_options(kernels_emulated_test PRIVATE
    -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_bf16.h -Wno-psabi)
endif()

if(LOCKSTEP_HAS_CUDA)
  lockstep_test(kernels_gpu SOURCES gpu_test.cpp LINKS lockstep_kernel_cases lockstep_cuda)
  set_tests_properties(kernels_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()
if(TARGET lockstep_cuda_sim)
  lockstep_test(kernels_sim SOURCES gpu_test.cpp LINKS lockstep_kernel_cases lockstep_cuda_sim)
endif()
