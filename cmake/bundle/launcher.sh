#!/bin/sh
# Starts the program of the same name in the bundle's libexec, with the bundle's libraries.
# They are named to the loader, not exported, so that ssh and python3 keep their own.
self=$(readlink -f "$0")
name=${self##*/}
root=${self%/bin/*}

export OPAL_DESTDIR="$root/mpi" PMIX_DESTDIR="$root/mpi" HWLOC_PLUGINS_PATH="$root/mpi/none"
export OMPI_MCA_orte_launch_agent="${OMPI_MCA_orte_launch_agent:-$root/bin/orted}"
export PATH="$root/bin:$PATH"
export HOME="${HOME:-/}" # without it, PMIx crashes for a user whom /etc/passwd does not list
# Without ssh, mpirun would refuse to start even local ranks.
if [ -z "${SLURM_JOB_ID:-}${OMPI_MCA_plm_rsh_agent:-}" ] && ! command -v ssh >/dev/null; then
  export OMPI_MCA_plm="${OMPI_MCA_plm:-isolated}"
fi

# The driver and NCCL may need the machine's C and C++ libraries, so those serve if they are at
# least as new as the bundle's.
loader=/lib64/ld-linux-x86-64.so.2
libraries=$root/lib
bundled_minor=@GLIBC_MINOR@
minor=$("$loader" --version 2>/dev/null)
minor=${minor#*release version 2.}
minor=${minor%%[!0-9]*}
missing="not found"
if [ "${minor:-0}" -ge "$bundled_minor" ]; then
  missing=$("$loader" --library-path "$libraries" --list "$root/libexec/lockstep" 2>&1) ||
    missing="not found"
fi
case $missing in *"not found"*)
  loader=$root/lib/base/ld-linux-x86-64.so.2
  libraries=$libraries:$root/lib/base
  export GCONV_PATH="$root/lib/base/gconv"
  ;;
esac

exec "$loader" --library-path "$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
  --argv0 "$root/bin/$name" "$root/libexec/$name" "$@"
