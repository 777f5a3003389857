#!/bin/sh
# Runs an nvcc command, and keeps for the check of the machine code its messages in OBJECT.ptxas
# and its PTX in the folder OBJECT.ptx. All messages are shown but ptxas' routine statistics.
previous=
for argument; do
  [ "$previous" = -o ] && object=$argument
  previous=$argument
done
report=${object:?the command has no -o}.ptxas
kept=$object.ptx

rm -rf "$kept" && mkdir "$kept" || exit
"$@" --keep --keep-dir "$kept" 2>"$report"
status=$?
find "$kept" -type f ! -name '*.ptx' -delete

# Warnings about wgmma also come as `ptxas info`, so only the known lines are dropped.
routine='[0-9]+ bytes gmem|Compiling entry function|Function properties|Used [0-9]+ reg|Compile time'
grep -Ev -e "^ptxas info *: ($routine)" -e '^ +[0-9]+ bytes stack frame' "$report" >&2
exit $status
