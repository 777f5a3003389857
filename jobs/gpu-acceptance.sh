#!/usr/bin/env bash
# Proves and times Lockstep on this machine's GPUs, in under 10 minutes and without a network.
# Run it from a built checkout or from the unpacked bundle:
#
#   jobs/gpu-acceptance.sh [--simulator] [--build FOLDER] [OUTPUT]
#
# It carries on past a failure, and ends with OUTPUT/summary.txt. --simulator runs the same steps on
# the device simulator, at toy sizes.
set -uo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
build=$root/build/release
output=gpu-acceptance
simulator=false
while (($# > 0)); do
  case $1 in
  --simulator) simulator=true ;;
  --build) build=$(readlink -f "${2:?--build needs a folder}") && shift ;;
  -*) echo "usage: $0 [--simulator] [--build FOLDER] [OUTPUT]" >&2 && exit 2 ;;
  *) output=$1 ;;
  esac
  shift
done

export PATH=$root/bin:$build:$build/tests:$build/bench:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export HF_HUB_OFFLINE=1 LOCKSTEP_REQUIRE_GPU=1

if $simulator; then
  export LOCKSTEP_SIM_GPUS=${LOCKSTEP_SIM_GPUS:-2}
  gpus=$LOCKSTEP_SIM_GPUS
  lockstep=lockstep-sim op_tests=kernels_sim_test group_tests=nccl_group_test
  benchmarks=kernels_sim_bench sizes=(--toy) op_shards=20 precisions=(fp16)
  title="the device simulator, at toy sizes: no figure here says anything about a GPU"
else
  gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then gpus=$(wc -w <<<"${CUDA_VISIBLE_DEVICES//,/ }"); fi
  lockstep=lockstep op_tests=kernels_gpu_test group_tests=mpi_group_test
  benchmarks=kernels_bench sizes=() op_shards=1 precisions=(bf16 fp16)
  title="$HOSTNAME, with $gpus GPU(s)"
fi
if ! command -v "$lockstep" >/dev/null; then
  echo "error: there is no $lockstep in $build; run: cmake --build --preset release" >&2
  exit 2
fi
ranks=$((gpus > 0 ? gpus : 1))
mkdir -p "$output" || exit 2
rm -f "$output"/*.log

deadline=$((SECONDS + 580))
verdicts=()
quoted=() # the logs that the summary shows
failures=0

record() { # verdict, step, remark
  verdicts+=("$(printf '%-8s%-24s%s' "$@")")
  echo "${verdicts[-1]}" >&2
  [[ $1 != FAILED ]] || ((++failures))
}

# step [--quote] NAME SECONDS COMMAND...: runs it into NAME.log, on a GPU for at most that long.
step() {
  local quote=false started=$SECONDS status
  if [[ $1 == --quote ]]; then quote=true && shift; fi
  local name=$1 limit=$((deadline - SECONDS))
  if ! $simulator && (($2 < limit)); then limit=$2; fi
  shift 2
  if ((limit < 1)); then record FAILED "$name" "no time was left" && return; fi
  timeout --kill-after 5 "$limit" "$@" >"$output/$name.log" 2>&1 </dev/null
  status=$?
  case $status in
  0) record passed "$name" "$((SECONDS - started)) s" ;;
  124 | 137) record FAILED "$name" "killed after $((SECONDS - started)) s, of $limit allowed" ;;
  *) record FAILED "$name" "exit code $status" ;;
  esac
  if $quote || ((status != 0)); then quoted+=("$name"); fi
}

sanitize() {
  if $simulator || ! command -v compute-sanitizer >/dev/null; then
    record skipped compute-sanitizer "$($simulator && echo "it needs a GPU" || echo "not installed")"
    return
  fi
  local tool only=()
  for tool in memcheck racecheck; do
    # cuBLASLt's kernels are not ours to mend, and racecheck is slow on them.
    if [[ $tool == racecheck ]]; then only=(--kernel-name kns=lockstep); fi
    step "$tool" 40 env GTEST_TOTAL_SHARDS=7 GTEST_SHARD_INDEX=0 compute-sanitizer --tool "$tool" \
      ${only[@]+"${only[@]}"} --target-processes all --error-exitcode 1 "$op_tests" --gtest_brief=1
  done
}

check_nccl() {
  step --quote doctor 40 "$lockstep" doctor --device cuda --ranks "$ranks"
  step collectives 40 mpirun -n "$ranks" --bind-to none --oversubscribe \
    "$group_tests" cuda --gtest_brief=1
}

check_training() {
  if ! command -v python3 >/dev/null; then record skipped parity "no python3" && return; fi
  local precision
  for precision in fp32 "${precisions[@]}"; do
    step --quote "parity-$precision" 30 python3 "$root/tests/parity/check.py" \
      --program "$(command -v "$lockstep")" --ranks "$ranks" device=cuda "precision=$precision"
  done
}

python_has() {
  python3 -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' \
    "$@" 2>/dev/null
}

check_families() {
  if $simulator; then record skipped families "tests/parity runs them on the simulator" && return; fi
  if ! python_has torch transformers h5py pytest; then
    record skipped families "no python3 with PyTorch, transformers, h5py and pytest" && return
  fi
  step --quote families 150 python3 -m pytest --quiet --tb=short -p no:cacheprovider --gpu \
    --build="$(dirname "$(command -v "$lockstep")")" "$root/tests/parity/test_families.py::TestOnAGpu"
}

race_pytorch() {
  if ! python_has torch; then record skipped gpt2 "no python3 with PyTorch" && return; fi
  local precision shape=(--batch 32 --length 1024)
  if $simulator; then shape=(--toy); fi
  for precision in "${precisions[@]}"; do
    step --quote "gpt2-$precision" 150 python3 "$root/bench/gpt2_vs_pytorch.py" \
      --program "$(command -v "$lockstep")" --device cuda --precision "$precision" "${shape[@]}"
  done
}

# What takes longest comes last, so that it alone can run out of time.
$simulator || step --quote machine 15 nvidia-smi \
  --query-gpu=name,compute_cap,memory.total,power.limit,driver_version --format=csv
step op-tests 60 env GTEST_TOTAL_SHARDS=$op_shards GTEST_SHARD_INDEX=0 "$op_tests" --gtest_brief=1
check_nccl
check_training
step graphs 30 "$root/jobs/check-graphs.sh" "$lockstep" "${precisions[0]}"
check_families
step --quote kernels 40 "$benchmarks" --device=cuda --benchmark_min_time=0.1 "${sizes[@]}"
sanitize
race_pytorch

{
  printf 'Lockstep on %s\n%s\n\n' "$title" "$(date -u '+%F %R UTC')"
  printf '%s\n' "${verdicts[@]}"
  printf '\n%d failed, in %d s\n' "$failures" "$SECONDS"
  for name in "${quoted[@]}"; do
    printf '\n== %s.log\n' "$name"
    tail -n 50 "$output/$name.log"
  done
} | tee "$output/summary.txt"
((failures == 0))
