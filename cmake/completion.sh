# shellcheck shell=bash
# Completes Lockstep's commands, options, deck keys and their choices, in bash. The program knows them.
_lockstep() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
  if [[ ${COMPREPLY[0]:-} == *= ]]; then compopt -o nospace 2>/dev/null || true; fi
}
complete -o default -F _lockstep lockstep
