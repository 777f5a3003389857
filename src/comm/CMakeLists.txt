lockstep_library(comm EXCEPT ^nccl_ PUBLIC lockstep_kernels PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX)
set_property(SOURCE agreement.cpp PROPERTY COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_options(lockstep_comm INTERFACE LINKER:--build-id)  # build_identity reads it

if(LOCKSTEP_HAS_NCCL)
  lockstep_library(nccl SOURCES nccl_communicator.cpp nccl_group.cpp
    PUBLIC lockstep_comm lockstep_cuda PRIVATE lockstep_cuda_headers)
else()
  lockstep_library(nccl SOURCES nccl_absent.cpp PUBLIC lockstep_comm lockstep_cuda)
endif()
