#pragma once

#include <set>
#include <span>
#include <string>

#include "comm/world.h"
#include "kernels/device.h"

namespace lockstep {

// On all ranks together: self-checks the providers of these kernels. Where one fails on any rank,
// all step down to the next, with a warning. With LOCKSTEP_STRICT_KERNELS=1 it is a SharedError.
// Returns the names of those that failed.
std::set<std::string> agree_on_providers(World& world, Device& device,
                                         std::span<const kernels::Kernel> largest);

}  // namespace lockstep
