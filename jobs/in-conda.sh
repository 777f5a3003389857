#!/usr/bin/env bash
# Runs a command among the packages of environment.yml, which need no root. They are installed on
# first use, in build/conda-packages or LOCKSTEP_CONDA.
#
#   jobs/in-conda.sh cmake --preset conda
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "$0")")")
prefix=${LOCKSTEP_CONDA:-$root/build/conda-packages}

conda=$(command -v micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | head -n 1) || true
if [[ -z $conda ]]; then
  echo "error: without apt, Lockstep needs micromamba, mamba or conda on the PATH; none needs root" >&2
  exit 2
fi

if ! cmp --silent "$root/environment.yml" "$prefix/installed.yml"; then
  echo "installing conda-forge's packages into $prefix" >&2
  if [[ -d $prefix/conda-meta ]]; then verb=update; else verb=create; fi
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$conda" env $verb --quiet --prefix "$prefix" --file "$root/environment.yml" >&2
  cp "$root/environment.yml" "$prefix/installed.yml"
fi

export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH
exec "$@"
