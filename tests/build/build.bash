# What the tests of the build's scripts share.
# shellcheck shell=bash disable=SC2034

bats_require_minimum_version 1.5.0

TOOLS=$(realpath "$BATS_TEST_DIRNAME/../../tools")

# stand_in NAME SCRIPT puts a program of that name first in PATH.
stand_in() {
	mkdir -p "$BATS_TEST_TMPDIR/bin"
	printf '#!/bin/bash\n%s\n' "$2" | install /dev/stdin "$BATS_TEST_TMPDIR/bin/$1"
	[[ $PATH == "$BATS_TEST_TMPDIR/bin":* ]] || PATH=$BATS_TEST_TMPDIR/bin:$PATH
}

# one_line PHRASE... checks what the last `run` printed.
# shellcheck disable=SC2154 # bats sets them
one_line() {
	local phrase
	[ ${#lines[@]} = 1 ]
	for phrase; do
		[[ $output == *"$phrase"* ]]
	done
}
