set(objects "$<FILTER:$<TARGET_OBJECTS:lockstep_cuda>,INCLUDE,\\.cu\\.o$>")

# machine_code_test(NAME OPTIONS...): the check, on the objects of the CUDA back end.
function(machine_code_test name)
  add_test(NAME machine_code_${name} COMMAND_EXPAND_LISTS
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR} --tensor-cores ${ARGN} ${objects})
  set_tests_properties(machine_code_${name} PROPERTIES LABELS machine_code TIMEOUT 600 COST 100)
endfunction()

set(built ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER built EXCLUDE REGEX "-virtual$")
list(TRANSFORM built REPLACE "-real$" "")
list(JOIN built "," listed)
if(built)
  machine_code_test(as_built --expect=${listed})
endif()

# Each architecture takes as long as it took ptxas in the build. So the other two releases get that
# of wgmma, and the one at their own end of the range.
set(oldest ${built})
list(TRANSFORM oldest REPLACE "^75$" 70)
list(FILTER oldest INCLUDE REGEX "^(70|90a)$")
if(oldest)
  list(JOIN oldest "," listed)
  # It allocates registers less well, which costs its users a little speed and no correctness.
  machine_code_test(oldest_ptxas --ptxas=oldest --only=${listed} --allow-local=64)
endif()
set(newest ${built})
list(FILTER newest INCLUDE REGEX "^(90a|120)$")
if(newest)
  list(JOIN newest "," listed)
  machine_code_test(newest_ptxas --ptxas=newest --only=${listed})
endif()

lockstep_pytest(machine_code_check test_compiled.py test_listings.py LABELS machine_code)
set_tests_properties(machine_code_check PROPERTIES ENVIRONMENT CUDACXX=${CMAKE_CUDA_COMPILER})
