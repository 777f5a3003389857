#pragma once

#include <string>

#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// Runs a kernel with the widest vectors that this CPU has.
void dispatch(const kernels::Kernel& kernel, const Team& team);

std::string vector_instructions();  // "AVX-512"

}  // namespace lockstep::cpu
