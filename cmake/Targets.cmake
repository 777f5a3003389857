# lockstep_library(NAME [SOURCES ...] [EXCEPT REGEX] [PUBLIC ...] [PRIVATE ...]): one folder as
# lockstep_NAME. By default its sources are all the .cpp files in and below it.
function(lockstep_library name)
  cmake_parse_arguments(arg "" "EXCEPT" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  endif()
  if(arg_EXCEPT)
    list(FILTER arg_SOURCES EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  add_library(lockstep_${name} STATIC ${arg_SOURCES})
  target_include_directories(lockstep_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  target_link_libraries(lockstep_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# These call into the GPU library without depending on any one, so a program names them before it.
set(LOCKSTEP_BEFORE_GPU lockstep_report lockstep_train lockstep_profile lockstep_runtime lockstep_plan
  lockstep_job)

# lockstep_batch_cuda(LIST NAME FILES...): in a unity build, which CMake does not make of CUDA, one
# file that includes those stands for them in the list. The paths are absolute.
function(lockstep_batch_cuda list name)
  if(CMAKE_UNITY_BUILD)
    set(batch ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
    list(JOIN ARGN "\"\n#include \"" includes)
    file(CONFIGURE OUTPUT ${batch} CONTENT "#include \"${includes}\"\n" @ONLY)
    list(REMOVE_ITEM ${list} ${ARGN})
    set(${list} ${batch} ${${list}} PARENT_SCOPE)
  endif()
endfunction()

# lockstep_test(NAME SOURCES ... LINKS ...): a GoogleTest program, NAME_test, run by CTest.
function(lockstep_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINKS" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINKS} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE
    LOCKSTEP_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  # Optimising GoogleTest's macros doubles the build time and tests nothing.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 600)
endfunction()

# lockstep_pytest(NAME FILE ... [LABELS ...] [PROCESSORS N] [FIRST]): tests of the built programs,
# run by CTest. tests/run.sh puts a Python that has pytest and the references on the PATH. Those
# that take minutes are FIRST, so that none is left to run alone at the end.
function(lockstep_pytest name)
  cmake_parse_arguments(arg "FIRST" "PROCESSORS" "LABELS" ${ARGN})
  add_test(NAME ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND python3 -m pytest --quiet -rs -p no:cacheprovider --build=${PROJECT_BINARY_DIR}
            ${arg_UNPARSED_ARGUMENTS})
  # COST starts these long ones first, when CTest has no times of an earlier run.
  set_tests_properties(${name} PROPERTIES LABELS "program;${arg_LABELS}" TIMEOUT 1200 COST 100)
  if(arg_FIRST)
    set_tests_properties(${name} PROPERTIES COST 1000)
  endif()
  if(arg_PROCESSORS)
    set_tests_properties(${name} PROPERTIES PROCESSORS ${arg_PROCESSORS})
  endif()
endfunction()
