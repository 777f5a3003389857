#!/usr/bin/env bash
# Stages the bundle from the given programs, and trains with it on one and two ranks in a root that
# holds nothing but a shell and readlink.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
  if ! unshare --mount true 2>/dev/null; then
    echo "skipped: mounting a root needs privileges"
    exit 77
  fi
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  "$(dirname "$0")/../../cmake/bundle/stage.sh" "$root/staged" "$@"
  mv "$root/staged" "$root/moved"
  unshare --mount --propagation private "$0" --inside "$root"
  exit
fi

root=$2
mkdir -p "$root"/{bin,dev,proc,sys,tmp}
for tool in sh readlink; do
  cp "$(type -P $tool)" "$root/bin/"
  ldd "$root/bin/$tool" | grep -o '/[^ ]*' | xargs cp --parents -t "$root"
done
for folder in dev proc sys; do mount --rbind "/$folder" "$root/$folder"; done

# Reading UTF-16 needs the bundle's module for iconv.
deck=$root/moved/tests/parity/tiny/deck.yaml
iconv -f UTF-8 -t UTF-16 "$deck" >"$deck.utf16"
mv "$deck.utf16" "$deck"

for ranks in 1 2; do
  env -i PATH=/bin "$(type -P timeout)" 100 "$(type -P chroot)" "$root" sh -c "
    cd /moved/tests/parity/tiny &&
    exec /moved/bin/lockstep train deck.yaml --ranks $ranks device=cpu output=/tmp/run$ranks"
  [[ -s $root/tmp/run$ranks/model/model.safetensors ]]
done
