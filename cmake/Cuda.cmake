# Finds the CUDA toolkit and NCCL, and sets LOCKSTEP_HAS_CUDA. With them it defines
#   lockstep_cuda_headers  the vendor's headers alone, which the simulator implements
#   lockstep_cuda_vendor   the real runtime, cuBLASLt and NCCL behind those headers
set(LOCKSTEP_HAS_CUDA OFF)

macro(lockstep_go_cpu_only reason)
  message(STATUS "Lockstep: this build is CPU-only, because ${reason}")
  return()
endmacro()

# The architectures of this machine's GPUs; without any, A100 and H100 and PTX for newer ones.
function(lockstep_default_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    RESULT_VARIABLE status OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 30)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${listing}")
  if(status EQUAL 0 AND found)
    string(REPLACE "." "" found "${found}")
    list(REMOVE_DUPLICATES found)
    set(${result} ${found} PARENT_SCOPE)
  else()
    set(${result} 80-real 90 PARENT_SCOPE)
  endif()
endfunction()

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
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  lockstep_go_cpu_only("NCCL was not found (install libnccl-dev, or set NCCL_ROOT)")
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  lockstep_default_architectures(architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures, such as 75;80;90")
endif()

enable_language(CUDA)
# Attention on an H100 needs the instructions of sm_90a. PTX for newer cards must do without them.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "^(all|all-major|native)$")
  message(FATAL_ERROR "Lockstep: name the GPU architectures, as in CUDAARCHS=\"80;90\"")
endif()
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
set(nvcc_options --expt-relaxed-constexpr
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-restrict)
if(LOCKSTEP_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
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
add_library(lockstep_cuda_vendor STATIC
  ${loader}/shared_library.cpp ${loader}/cublas_lt.cpp ${loader}/nccl.cpp)
cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
target_compile_definitions(lockstep_cuda_vendor PRIVATE
  LOCKSTEP_CUBLAS_FOLDER="${CUDAToolkit_LIBRARY_DIR}" LOCKSTEP_NCCL_FOLDER="${nccl_folder}")
target_include_directories(lockstep_cuda_vendor PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep_cuda_vendor
  PUBLIC lockstep_cuda_headers CUDA::cudart_static PRIVATE lockstep_core)
