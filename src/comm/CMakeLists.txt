lockstep_library(comm
  SOURCES agreement.cpp collective_log.cpp copies.cpp diagnosis.cpp ending.cpp fields.cpp job.cpp
    judge.cpp launcher.cpp link.cpp mpi_group.cpp naming.cpp run_folder.cpp signals.cpp
    stragglers.cpp threads.cpp watchdog.cpp world.cpp
  PUBLIC lockstep_kernels
  PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX)
set_property(SOURCE agreement.cpp PROPERTY COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_options(lockstep_comm INTERFACE LINKER:--build-id)  # build_identity reads it

# These call open_gpu and open_nccl_group, so a program links lockstep_nccl, or its simulated twin,
# after this library.
lockstep_library(placement SOURCES launch.cpp placement.cpp providers.cpp
  PUBLIC lockstep_comm PRIVATE lockstep_cpu)

if(LOCKSTEP_HAS_NCCL)
  lockstep_library(nccl SOURCES nccl_communicator.cpp nccl_group.cpp
    PUBLIC lockstep_comm lockstep_cuda PRIVATE lockstep_cuda_headers)
else()
  lockstep_library(nccl SOURCES nccl_absent.cpp PUBLIC lockstep_comm lockstep_cuda)
endif()
