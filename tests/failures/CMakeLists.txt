# The real program with faults.cpp linked in, which catches every call of progress::at.
set(progress_at _ZN8lockstep8progress2atESt17basic_string_viewIcSt11char_traitsIcEE)
add_library(faults OBJECT faults.cpp)
target_compile_definitions(faults PRIVATE PROGRESS_AT="${progress_at}")
target_link_libraries(faults PUBLIC lockstep_job ${CMAKE_DL_LIBS})
target_link_options(faults INTERFACE LINKER:--wrap=${progress_at})

function(faulty_program name gpu_library)
  lockstep_program(${name} ${gpu_library})
  target_link_libraries(${name} PRIVATE faults)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

faulty_program(lockstep-faulty lockstep_nccl)
if(TARGET lockstep-sim)
  faulty_program(lockstep-faulty-sim lockstep_nccl_sim)
endif()

# An entry per file: they mostly wait, so CTest can run them beside others.
foreach(topic launch faults stops gpus network slurm)
  lockstep_pytest(failures_${topic} test_${topic}.py LABELS failures)
endforeach()
