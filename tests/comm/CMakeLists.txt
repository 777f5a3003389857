add_library(group_cases OBJECT group_test.cpp)
target_link_libraries(group_cases PUBLIC lockstep_job GTest::gmock)
target_compile_options(group_cases PRIVATE -O0)

# group_test(NAME DEVICE NCCL): the shared cases on 1 to 4 ranks, with that NCCL target behind them.
function(group_test name device nccl)
  add_executable(${name}_test)
  target_link_libraries(${name}_test PRIVATE group_cases lockstep_job ${nccl})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  foreach(ranks 1 2 3 4)
    add_test(NAME ${name}_on_${ranks}
      COMMAND ${MPIEXEC_EXECUTABLE} -n ${ranks} --oversubscribe --bind-to none --allow-run-as-root
        $<TARGET_FILE:${name}_test> ${device} --gtest_brief=1)
    # Open MPI leaks by design.
    set_tests_properties(${name}_on_${ranks} PROPERTIES LABELS unit TIMEOUT 300
      ENVIRONMENT "ASAN_OPTIONS=detect_leaks=0")
  endforeach()
endfunction()

group_test(mpi_group cpu lockstep_nccl)
if(LOCKSTEP_HAS_NCCL)
  group_test(nccl_group cuda lockstep_nccl_sim)
endif()
