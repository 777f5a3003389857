lockstep_test(cuda_backend SOURCES backend_test.cpp LINKS lockstep_kernel_cases lockstep_cuda_sim)

# The table runs whole as sm_90. Only these kernels look at the architecture or its shared memory.
foreach(architecture 70 75 86)
  add_test(NAME kernels_sim_sm${architecture} COMMAND kernels_sim_test --gtest_brief=1
    --gtest_filter=Attention.fp16_*:CrossEntropy.*_gpt2_vocabulary:Matmul.bf16_*strided*)
  set_tests_properties(kernels_sim_sm${architecture} PROPERTIES
    ENVIRONMENT LOCKSTEP_SIM_ARCH=${architecture} LABELS unit TIMEOUT 600)
endforeach()

set(check ${CMAKE_CURRENT_SOURCE_DIR}/check_spills.cmake)
add_test(NAME cuda_spills COMMAND ${CMAKE_COMMAND}
  "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:lockstep_cuda>,INCLUDE,\\.cu\\.o$>"
  "-DARCHITECTURES=${CMAKE_CUDA_ARCHITECTURES}" -P ${check})
add_test(NAME cuda_spills_are_noticed COMMAND ${CMAKE_COMMAND}
  -DOBJECTS=${CMAKE_CURRENT_SOURCE_DIR}/spilling -DARCHITECTURES=90 -P ${check})
set_tests_properties(cuda_spills PROPERTIES LABELS unit SKIP_REGULAR_EXPRESSION "skipped:")
set_tests_properties(cuda_spills_are_noticed PROPERTIES LABELS unit
  PASS_REGULAR_EXPRESSION "sm_90: spills: [1-9][0-9]* bytes stack frame")
