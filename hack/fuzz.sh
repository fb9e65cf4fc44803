#!/usr/bin/env bash
# Runs every Fuzz target from a fixed seed and an empty cache. Usage: hack/fuzz.sh FUZZTIME [BUILD FLAGS]
#
# `go test -fuzz` would compile every dependency again, with instrumentation. This instruments our packages alone.
set -euo pipefail
cd "$(dirname "$0")/.."

fuzztime=${1:?give a count such as 2000x, or a time such as 5m}
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for dir in $(grep -rlE --include='*_test.go' --exclude-dir='.?*' '^func Fuzz' . | xargs -r -n1 dirname | sort -u); do
	go test -c -vet=off -o "$scratch/test" -gcflags="$(go list -m)/...=-d=libfuzzer" "$@" "$dir"
	for target in $(cd "$dir" && "$scratch/test" -test.list '^Fuzz'); do
		if ! (cd "$dir" && GODEBUG=fuzzseed=${SEED:-1} "$scratch/test" -test.run '^$' -test.fuzz "^$target\$" -test.parallel 1 \
			-test.fuzztime "$fuzztime" -test.fuzzminimizetime 20x -test.fuzzcachedir "$scratch/cache") >"$scratch/log" 2>&1; then
			cat "$scratch/log"
			exit 1
		fi
		printf 'ok  \t%s %s\t%s\n' "$dir" "$target" "$(grep -o 'execs: [0-9]*' "$scratch/log" | tail -1)"
	done
done
