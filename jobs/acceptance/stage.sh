#!/usr/bin/env bash
# One stage of gpu-acceptance.sh, which sets the PATH, and sends the output to NAME.log in the
# working directory. Exit code 77 means skipped.
#
#   stage.sh NAME SECONDS IS-SIMULATOR
set -euo pipefail

name=$1 seconds=$2 simulator=$3
root=$(readlink -f "$(dirname "$0")/../..")
# shellcheck source=jobs/acceptance/providers.sh
source "$root/jobs/acceptance/providers.sh"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export HF_HUB_OFFLINE=1 LOCKSTEP_REQUIRE_GPU=1 PYTHONUNBUFFERED=1

if $simulator; then
  export LOCKSTEP_SIM_GPUS=${LOCKSTEP_SIM_GPUS:-2}
  lockstep=$(command -v lockstep-sim)
  op_tests=kernels_sim_test group_tests=nccl_group_test benchmarks=kernels_sim_bench toy=--toy
else
  lockstep=$(command -v lockstep)
  op_tests=kernels_gpu_test group_tests=mpi_group_test benchmarks=kernels_bench toy=
fi

say() { echo "$*" >>"$name.said"; }
skip() { say "$*" && exit 77; }
fail() { echo "error: $*" && exit 1; }

# quoting PATTERN COMMAND...: its lines that match go into the summary, also if it fails.
quoting() {
  local status=0
  "${@:2}" || status=$?
  grep --text -E "$1" "$name.log" | sed -E 's/^\[ +([A-Z]+) +\]/\L\1/; s/, listed below://' >>"$name.said" || true
  return $status
}

need_python() { # the least minor version, and the modules
  python3 -c 'import importlib.util as u, sys
sys.exit(sys.version_info < (3, int(sys.argv[1])) or not all(map(u.find_spec, sys.argv[2:])))' "$@" ||
    skip "it needs python3, 3.$1 or newer${2:+, with ${*:2}}"
}

# If nvidia-smi has no answer, the stages go on as for one modern card.
read_gpus() {
  local major mib
  gpus=$(grep -c . gpus.csv) || gpus=1
  IFS=, read -r _ major mib _ <gpus.csv || true
  major=${major%.*} major=${major//[!0-9]/} mib=${mib//[!0-9]/}
  memory_gib=$((${mib:-81920} / 1024))
  precision=bf16
  if ((${major:-9} < 8)); then precision=fp16; fi
}

list_gpus() {
  local query=(nvidia-smi "--query-gpu=name,compute_cap,memory.total,power.limit,driver_version"
    "--format=csv,noheader,nounits") arch=${LOCKSTEP_SIM_ARCH:-90} listed
  if $simulator; then
    seq "$LOCKSTEP_SIM_GPUS" | sed "s/.*/simulated sm_$arch, ${arch%?}.${arch: -1}, 4096, 0, none/"
  elif [[ -n ${CUDA_VISIBLE_DEVICES:-} ]] && listed=$("${query[@]}" "--id=$CUDA_VISIBLE_DEVICES"); then
    echo "$listed"
  else
    "${query[@]}"
  fi
}

# By a connection to a port of its own: under gVisor, and in a network namespace, /sys may not say.
loopback_is_down() {
  command -v python3 >/dev/null && ! python3 -c 'import socket
server = socket.socket()
server.bind(("127.0.0.1", 0))
server.listen(1)
socket.create_connection(server.getsockname(), 2)' 2>/dev/null
}

machine() {
  local listed model capability mib driver
  : >gpus.csv
  if loopback_is_down; then
    echo "The loopback interface is down, and ranks talk over it. As root, run: ip link set lo up" |
      tee loopback.note
  fi
  say "$("$lockstep" --version)"
  uname -a
  grep -m 1 'model name' /proc/cpuinfo || true
  echo "$(nproc) cores; $(grep MemTotal /proc/meminfo)"
  df -h "$TMPDIR" /dev/shm || true
  python3 --version || true
  env | grep -E '^(LOCKSTEP_|NCCL_|CUDA_|OMPI_MCA_|LD_LIBRARY_PATH=)' | sort
  listed=$(list_gpus) || fail "nvidia-smi lists no GPU. $listed"
  tee gpus.csv <<<"$listed"
  IFS=, read -r model capability mib _ driver <gpus.csv
  say "$(grep -c . gpus.csv) x $model, compute capability$capability,$mib MiB, driver$driver"
}

cases() { quoting '^\[ +(PASSED|FAILED) +\] [0-9]+ test' "$op_tests" "--gtest_filter=$1"; }

# With all the others off, a fault can only be this provider's, or that of the plain tiles.
attention() {
  local other probe filter='LargeAttention.*:Attention.*16_*'
  for other in "${!provider_switches[@]}"; do
    if [[ $other != "$1" ]]; then export "${provider_switches[$other]}=0"; fi
  done
  if [[ $1 != plain ]]; then
    # Only the program knows what this card and this build allow.
    echo "trying one small case, into $name-probe.log"
    probe=$("$op_tests" --gtest_filter=Attention.fp16_medium_causal 2>&1 | tee "$name-probe.log") || true
    [[ $probe != *"attention takes a slow path"* ]] ||
      skip "not on this card, not in this build, or ${provider_switches[$1]}=0"
  fi
  if $simulator; then filter='LargeAttention.fp16_*'; fi
  if [[ $1 == mma ]]; then filter+='-*head_256'; fi
  cases "$filter"
}

parity() {
  need_python 6
  [[ $1 != bf16 || $precision == bf16 ]] || skip "this card has no bf16"
  local model
  for model in long tiny; do
    python3 "$root/tests/parity/check.py" --program "$lockstep" --model $model device=cuda "precision=$1"
  done
  say "a Llama with heads of 64 and a GPT-2 follow PyTorch"
}

need_several_ranks() {
  [[ ! -f loopback.note ]] || fail "the loopback interface is down"
  ranks=$((gpus > 2 ? gpus : 2))
  export NCCL_DEBUG=${NCCL_DEBUG:-INFO} NCCL_DEBUG_FILE=$PWD/$name-nccl-%p.log
  if ((gpus > 1)); then return; fi
  export LOCKSTEP_SHARE_GPU=1
  echo "Two ranks had to share one GPU, which can show NCCL's logic but not its speed." >sharing.note
}

overflow() {
  need_python 6
  need_several_ranks
  local zero
  # With sharded gradients, only one rank sees the overflow even after they are summed.
  for zero in 0 2; do
    python3 "$root/tests/parity/check_overflow.py" --program "$lockstep" device=cuda "memory.zero=$zero"
  done
  say "on one rank: both skip, halve the scale, and follow PyTorch"
}

meshes() {
  need_python 6
  need_several_ranks
  local axis
  for axis in tensor context pipeline; do
    python3 "$root/tests/parity/check.py" --program "$lockstep" --ranks 2 device=cuda \
      "precision=$precision" "parallel.$axis=2"
  done
  say "tensor, context and pipeline parallelism each follow PyTorch on two ranks"
}

speed() {
  need_python 10
  quoting '^[0-9]+ tokens/s|the median of' python3 "$root/bench/speed.py" --program "$lockstep" --model "$1" $toy \
    --output "$name" --seconds $((seconds - 2))
}

# The runs of the speed stages make the profiles, before the steps that they time.
profile() {
  local file
  compgen -G 'speed-*/run/profile.txt' >/dev/null || skip "no speed stage got as far as its profile"
  say "the largest shares of a step:"
  for file in speed-*/run/profile.txt; do
    cat "$file"
    file=${file#speed-}
    say "${file%%/*}: $(awk -F '  +' '/^kernel / { first = NR }
      first && NR > first && NR <= first + 4 { printf "%s%s %s", comma, $1, $3; comma = ", " }' "speed-$file")"
  done
}

pytorch() {
  need_python 10 torch
  # All three hold their memory at once.
  local batch=$((memory_gib >= 70 ? 32 : memory_gib >= 30 ? 8 : 2))
  # A compilation that takes too long is given up while there is time for the eager baseline.
  quoting '^(A toy for )?GPT-2|tokens/s|^Lockstep  |^plain' python3 "$root/bench/gpt2_vs_pytorch.py" $toy \
    --program "$lockstep" --device cuda --precision "$precision" --batch $batch --length 1024 \
    --output "$name" --patience $((seconds > 60 ? seconds - 30 : seconds / 2 + 1))
}

families() {
  need_python 10 torch transformers h5py pytest
  local chosen="test_fast_kernels and $precision" programs=$TMPDIR/families
  if $simulator; then chosen+=" and gpt2"; fi
  mkdir "$programs" && ln -s "$lockstep" "$programs/lockstep"
  quoting '^[0-9]+ (passed|failed)' python3 -m pytest --quiet --tb=short -p no:cacheprovider --gpu \
    "--build=$programs" "$root/tests/parity/test_families.py::TestOnAGpu" -k "$chosen"
}

sanitize() { # further tests to leave out, and options
  if $simulator; then skip "it needs a GPU"; fi
  command -v compute-sanitizer >/dev/null || skip "compute-sanitizer is not installed"
  local status=0
  GTEST_TOTAL_SHARDS=11 GTEST_SHARD_INDEX=0 compute-sanitizer --tool "$name" "${@:2}" \
    --target-processes all --error-exitcode 1 "$op_tests" "--gtest_filter=-Large*$1" || status=$?
  if grep --quiet 'Device not supported' "$name.log"; then
    skip "compute-sanitizer does not support this device"
  fi
  return $status
}

if [[ $name != machine ]]; then read_gpus; fi
case $name in
machine) machine ;;
attention-*) attention "${name#*-}" ;;
products) cases 'LargeMatmul.*' ;;
op-tests)
  if $simulator; then export GTEST_TOTAL_SHARDS=40 GTEST_SHARD_INDEX=0; fi
  cases '-Large*'
  ;;
parity-*) parity "${name#*-}" ;;
overflow) overflow ;;
meshes) meshes ;;
doctor)
  need_several_ranks
  quoting '^libraries|^all-reduce +64' "$lockstep" doctor --device cuda --ranks "$ranks"
  ;;
collectives)
  need_several_ranks
  mpirun -n "$ranks" --bind-to none --oversubscribe "$group_tests" cuda
  ;;
speed-*) speed "${name#*-}" ;;
profile) profile ;;
pytorch) pytorch ;;
graphs) "$root/jobs/check-graphs.sh" "$lockstep" "$precision" ;;
kernels) "$benchmarks" --device=cuda --benchmark_min_time=0.1 $toy ;;
families) families ;;
memcheck) sanitize "" ;;
# cuBLASLt's kernels are not ours to mend, and on an H100 one of them faults under racecheck alone.
racecheck) sanitize ':*Matmul.*' --kernel-name kns=lockstep ;;
*) fail "there is no stage $name" ;;
esac
