#pragma once

#include "kernels/cuda/runtime/context.h"
#include "kernels/device.h"

namespace lockstep::cuda {

struct Card {
  DeviceInfo info;
  Hardware hardware;
};

// Makes it the thread's current device. If it cannot run this build, an InputError says what to do.
Card open_card(int index);

}  // namespace lockstep::cuda
