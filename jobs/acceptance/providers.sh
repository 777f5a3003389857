# shellcheck shell=bash disable=SC2034
# The variable that turns each attention provider off. The plain tiles have none.
declare -A provider_switches=(
  [wgmma]=LOCKSTEP_CUDA_WARPGROUPS
  [mma]=LOCKSTEP_CUDA_MMA
  [wmma]=LOCKSTEP_CUDA_WMMA
)
