#pragma once

#include <span>

#include "comm/world.h"
#include "kernels/device.h"

namespace lockstep {

// On all ranks together: self-checks the providers of these kernels. Where one fails on any rank,
// all step down to the next, with a warning. With LOCKSTEP_STRICT_KERNELS=1 it is a SharedError.
void agree_on_providers(World& world, Device& device, std::span<const kernels::Kernel> largest);

}  // namespace lockstep
