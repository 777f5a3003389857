find_package(GTest REQUIRED)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(simulator)
endif()
add_subdirectory(core)
add_subdirectory(kernels)
if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(cuda)
  add_subdirectory(machine_code)
endif()
foreach(folder files deck formats hub tokenizer chat metrics comm job data models ops plan optim tasks
    checkpoint profile train report cli)
  add_subdirectory(${folder})
endforeach()
# Whole jobs, through every folder.
foreach(folder install parity failures released)
  add_subdirectory(${folder})
endforeach()
