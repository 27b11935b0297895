# What the tests of packaging share.
# shellcheck shell=bash

bats_require_minimum_version 1.5.0

# compile PREFIX OUTPUT [--static]
compile() {
	local flags whole=("${@:3}")
	read -ra flags < <(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config "${@:3}" --cflags --libs tinyvm)
	# Fedora and Arch have inih only as a shared library, so there just ours is static.
	[[ -z ${3:-} || $(cc -print-file-name=libinih.a) == /* ]] || flags=("${flags[@]/#-ltinyvm/-l:libtinyvm.a}") whole=()
	cc -std=c99 -Wall -Wextra -Wpedantic -Werror -o "$2" "$SOURCE/examples/smallest.c" "${flags[@]}" "${whole[@]}"
}

# in_lab PREFIX SCRIPT runs it in that installation's own lab.
in_lab() {
	PATH=$1/bin:$PATH timeout 1800 "$1/bin/tinyvm-lab" --fresh --no-net -- sh -ec "$2" </dev/null
}
