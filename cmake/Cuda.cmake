# Finds the CUDA toolkit and NCCL, and sets LOCKSTEP_HAS_CUDA and LOCKSTEP_HAS_NCCL. With the
# toolkit it defines
#   lockstep_cuda_headers  the vendor's headers alone, which the simulator implements
#   lockstep_cuda_vendor   the real runtime, cuBLASLt and NCCL behind those headers
set(LOCKSTEP_HAS_CUDA OFF)
set(LOCKSTEP_HAS_NCCL OFF)

macro(lockstep_go_cpu_only reason)
  message(STATUS "Lockstep: this build is CPU-only, because ${reason}")
  return()
endmacro()

if(NOT LOCKSTEP_CUDA)
  lockstep_go_cpu_only("LOCKSTEP_CUDA is off")
endif()

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  lockstep_go_cpu_only("nvcc was not found (put it on PATH, or set CUDA_HOME)")
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
string(REGEX MATCH "release ([0-9]+)" nvcc_release "${nvcc_banner}")
if(NOT CMAKE_MATCH_1 GREATER_EQUAL 12)
  lockstep_go_cpu_only("${CMAKE_CUDA_COMPILER} does not run, or is older than CUDA 12")
endif()

# nvcc may be a wrapper outside its toolkit, so it is asked where that is.
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --dryrun -E none.cu ERROR_VARIABLE nvcc_settings)
string(REGEX MATCH " TOP=([^\n]*)" nvcc_top "${nvcc_settings}")
set(nccl_hints HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CMAKE_MATCH_1})
find_path(NCCL_INCLUDE_DIR nccl.h ${nccl_hints} PATH_SUFFIXES include)
# pip's package has only the versioned name.
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 ${nccl_hints} PATH_SUFFIXES lib lib64)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  set(LOCKSTEP_HAS_NCCL ON)
else()
  message(STATUS "Lockstep: this build trains on one GPU only, because NCCL was not found "
    "(install libnccl-dev, or set NCCL_ROOT)")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
lockstep_choose_architectures(architectures)
set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures, such as 75;80;90" FORCE)

enable_language(CUDA)
# Attention on an H100 needs the instructions of sm_90a. PTX for newer cards must do without them.
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90a?-real$|^90a$" "90a-real")
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90(-virtual)?$" "90a-real;90-virtual")
find_package(CUDAToolkit REQUIRED)
set(LOCKSTEP_HAS_CUDA ON)
message(STATUS "Lockstep: CUDA ${CUDAToolkit_VERSION}, for sm_{${CMAKE_CUDA_ARCHITECTURES}}")

set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
# CMake knows nvcc's flag for C++20 only from 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(nvcc_options --expt-relaxed-constexpr -Wno-deprecated-gpu-targets
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-restrict)
if(LOCKSTEP_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
# CUDA 13 moved <nv/target>, which cuda_fp16.h includes, and only nvcc looks there by itself.
foreach(folder ${CUDAToolkit_INCLUDE_DIRS})
  if(EXISTS ${folder}/cccl)
    target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE ${folder}/cccl)
  endif()
endforeach()
target_link_libraries(lockstep_cuda_headers INTERFACE ${CMAKE_DL_LIBS})

# Merely loading cuBLASLt takes 200 MB of resident memory, and a node without GPUs may not have it.
# So it and NCCL are not linked, but opened at their first call.
set(loader ${PROJECT_SOURCE_DIR}/kernels/cuda/loader)
add_library(lockstep_cuda_vendor STATIC ${loader}/shared_library.cpp ${loader}/cublas_lt.cpp)
target_compile_definitions(lockstep_cuda_vendor PRIVATE
  LOCKSTEP_CUBLAS_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
target_include_directories(lockstep_cuda_vendor PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_cuda_vendor
  PUBLIC lockstep_cuda_headers CUDA::cudart_static PRIVATE lockstep_core)

if(LOCKSTEP_HAS_NCCL)
  target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
  target_sources(lockstep_cuda_vendor PRIVATE ${loader}/nccl.cpp)
  cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
  target_compile_definitions(lockstep_cuda_vendor PRIVATE LOCKSTEP_NCCL_FOLDER="${nccl_folder}")
endif()
