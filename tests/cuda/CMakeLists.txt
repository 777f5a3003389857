lockstep_test(cuda_backend SOURCES backend_test.cpp providers_test.cpp
  LINKS lockstep_kernel_cases lockstep_cuda_sim)

# The table runs whole as sm_90. Only these kernels look at the architecture or its shared memory.
foreach(architecture 70 75 86)
  add_test(NAME kernels_sim_sm${architecture} COMMAND kernels_sim_test --gtest_brief=1
    --gtest_filter=Attention.fp16_*:CrossEntropy.*_gpt2_vocabulary:Matmul.bf16_*strided*)
  set_tests_properties(kernels_sim_sm${architecture} PROPERTIES
    ENVIRONMENT LOCKSTEP_SIM_ARCH=${architecture} LABELS unit TIMEOUT 600)
endforeach()

# Those cards have no bf16, so a newer one runs wmma in it.
add_test(NAME kernels_sim_wmma COMMAND kernels_sim_test --gtest_brief=1 --gtest_filter=Attention.bf16_*)
set_tests_properties(kernels_sim_wmma PROPERTIES
  ENVIRONMENT "LOCKSTEP_CUDA_WARPGROUPS=0;LOCKSTEP_CUDA_MMA=0" LABELS unit TIMEOUT 600)

lockstep_pytest(cuda_jobs test_providers.py test_ragged.py test_start_up.py FIRST)
lockstep_pytest(cuda_configure test_configure.py)
set_tests_properties(cuda_configure PROPERTIES ENVIRONMENT CUDACXX=${CMAKE_CUDA_COMPILER})
