# Shared by the lab's tests: a copy of the lab and a cache of their own, in $WORK.
# shellcheck shell=bash

bats_require_minimum_version 1.5.0

BUILD=$(realpath "${BUILD:-$BATS_TEST_DIRNAME/../../build}")
LIMIT_S=600

# Only the fetched tools come from the user's cache, so the kept disk there is left alone.
make_work() {
	local cache=${XDG_CACHE_HOME:-$HOME/.cache}/tinyvm/lab
	compgen -G "$cache/tools-*/loader" >/dev/null ||
		"$BUILD/bin/tinyvm-lab" --fresh --no-net -- true </dev/null
	WORK=$(realpath "$(mktemp -d)")
	export WORK XDG_CACHE_HOME="$WORK/a cache, of sorts" LAB=$WORK/link
	mkdir -p "$XDG_CACHE_HOME/tinyvm/lab" "$WORK"/moved/{bin,libexec/tinyvm}
	cp -a "$cache"/tools-* "$XDG_CACHE_HOME/tinyvm/lab/"
	cp "$BUILD/bin/tinyvm-lab" "$WORK/moved/bin/"
	cp "$BUILD"/libexec/tinyvm/lab-* "$WORK/moved/libexec/tinyvm/"
	ln -s moved/bin/tinyvm-lab "$LAB"
}

# Retries a command until it succeeds.
eventually() {
	local deadline=$((SECONDS + LIMIT_S))
	until "$@"; do
		((SECONDS < deadline)) || return 1
		sleep 0.1
	done
}
