#!/usr/bin/env bats
# Installs tinyvm from a fresh clone, with make install and as a .deb, deletes the clone, and tries both.

bats_require_minimum_version 1.5.0

# The working tree as it is, so that changes which are not yet committed are tested too.
publish() {
	export GIT_CONFIG_GLOBAL=/dev/null
	git init -q --bare "$1"
	git -C "$SOURCE" --git-dir "$1" --work-tree . add -A
	git -C "$SOURCE" --git-dir "$1" --work-tree . -c user.name=test -c user.email=test@localhost commit -qm test
}

build() {
	env -u MAKEFLAGS -u MAKELEVEL make -s -C "$WORK/clone" -j"$(nproc)" CFLAGS=-O1 "$@"
}

setup_file() {
	export WORK=$BATS_FILE_TMPDIR SOURCE=$BATS_TEST_DIRNAME/../..
	export INSTALLED=$WORK/installed UNPACKED=$WORK/unpacked/usr STAGED="$WORK/staged here"
	publish "$WORK/origin.git"
	git clone -q "file://$WORK/origin.git" "$WORK/clone"
	(umask 077 && build install PREFIX="$INSTALLED")
	build deb
	mv "$WORK"/clone/tinyvm_*.deb "$WORK/tinyvm.deb"
	dpkg-deb -x "$WORK/tinyvm.deb" "$WORK/unpacked"

	mkdir -p "$STAGED/opt/bin"
	touch "$STAGED/opt/bin/neighbour"
	build install DESTDIR="$STAGED" PREFIX=/opt
	find "$STAGED" ! -type d >"$WORK/staged.list"
	mv "$WORK/clone/build" "$WORK/moved"
	build uninstall DESTDIR="$STAGED" PREFIX=/opt
	rm -rf "$WORK/clone" "$WORK/origin.git"
}

# compile PREFIX OUTPUT [--static]
compile() {
	local flags
	read -ra flags < <(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config "${@:3}" --cflags --libs tinyvm)
	cc -std=c99 -Wall -Wextra -Wpedantic -Werror -o "$2" "$SOURCE/examples/smallest.c" "${flags[@]}" "${@:3}"
}

# in_lab PREFIX SCRIPT runs it in that installation's own lab.
in_lab() {
	PATH=$1/bin:$PATH timeout 1800 "$1/bin/tinyvm-lab" --fresh --no-net -- sh -ec "$2" </dev/null
}

declared() {
	cc -E -P "$INSTALLED/include/tinyvm.h" | grep -v typedef | grep -oP '\btinyvm_\w+(?=\()' | sort
}

manual() {
	zcat -f "$1" | groff -man -ww -Tascii -rLL=300n -P-cbou 2>"$BATS_TEST_TMPDIR/warnings"
	diff /dev/null "$BATS_TEST_TMPDIR/warnings"
}

# Prints what bash would offer for the last word.
offers() (
	# shellcheck source=/dev/null
	source "$INSTALLED/share/bash-completion/completions/tinyvm"
	COMP_WORDS=(tinyvm "$@") COMP_CWORD=$#
	_tinyvm "$INSTALLED/bin/tinyvm"
	printf '%s\n' "${COMPREPLY[@]}" | sort | paste -sd' '
)

@test "a build folder that was moved serves pkg-config" {
	compile "$WORK/moved" "$BATS_TEST_TMPDIR/shared"
	compile "$WORK/moved" "$BATS_TEST_TMPDIR/static" --static
	[ "tinyvm $(pkg-config --modversion "$WORK/moved/lib/pkgconfig/tinyvm.pc")" = "$("$WORK/moved/bin/tinyvm" --version)" ]
}

@test "the .deb depends on the package of every library that it loads" {
	local depends library package
	depends=" $(dpkg-deb -f "$WORK/tinyvm.deb" Depends | tr , ' ') "
	run -0 sh -c "readelf -d '$UNPACKED'/bin/* '$UNPACKED'/lib/*.so '$UNPACKED'/libexec/tinyvm/* 2>/dev/null |
		grep -oP 'NEEDED.*\[\K[^]]+' | sort -u"
	for library in "${lines[@]}"; do
		package=$(dpkg -S "*-linux-gnu/$library" | sed 's/:.*//;q')
		[[ $depends == *" $package "* ]]
	done
}

@test "the .deb holds only root's files under /usr, with right checksums" {
	run -1 grep -vE '^.{5}-..-. root/root .* \./(usr/.*)?$|^l' < <(dpkg-deb -c "$WORK/tinyvm.deb")
	cd "$WORK/unpacked"
	dpkg-deb -I "$WORK/tinyvm.deb" md5sums | md5sum -c --quiet
}

@test "everyone can read an installation, whatever the umask, and its image stays sparse" {
	[ -z "$(find "$INSTALLED" ! -perm -o=r -o -perm -u=x ! -perm -o=x)" ]
	(($(du -m "$INSTALLED/share/tinyvm/images/busybox.img" | cut -f1) < 64))
}

@test "make uninstall removes what was installed under DESTDIR and nothing else" {
	grep -qxF "$STAGED/opt/bin/tinyvm" "$WORK/staged.list"
	[ "$(find "$STAGED" ! -type d -o -name '*tinyvm*')" = "$STAGED/opt/bin/neighbour" ]
}

@test "the shared library exports just the header's calls, each with a version" {
	diff <(declared) <(nm -D --defined-only "$INSTALLED/lib/libtinyvm.so" |
		awk '$2 != "A" { print sub(/@@TINYVM_[0-9.]+$/, "", $3) ? $3 : $3 " has no version" }' | sort)
	readelf -d "$INSTALLED/lib/libtinyvm.so" | grep -F '[libtinyvm.so.0]'
}

@test "the static library exports just the header's calls" {
	diff <(declared) <(nm -g --defined-only "$INSTALLED/lib/libtinyvm.a" | awk 'NF == 3 { print $3 }' | sort)
}

@test "the library has no way to exit, print, start a thread or handle a signal" {
	run -1 grep -xE '_?exit|abort|__assert_fail|v?(err|warn)x?|perror|puts|(__)?v?printf(_chk)?|std(out|err)|signal|sigaction|pthread_create' \
		< <(nm -Du "$INSTALLED/lib/libtinyvm.so" | sed 's/.* //; s/@.*//')
}

@test "the manuals have every command, option and call, and format without a warning" {
	local program page word
	for program in tinyvm tinyvm-lab; do
		page=$(manual "$UNPACKED/share/man/man1/$program.1.gz")
		run -0 "$SOURCE/tools/package/help.sh" "$INSTALLED/bin/$program"
		while read -r word; do
			[[ $page == *"$word"* ]]
		done < <(grep -oP '^Usage: \K.*|--[a-z-]+' <<<"$output")
	done
	page=$(manual "$UNPACKED/share/man/man3/libtinyvm.3.gz")
	for word in $(declared); do
		[[ $page == *"$word("* ]]
	done
}

@test "bash completes commands, options and sandboxes" {
	export TINYVM_HOME=$BATS_TEST_TMPDIR
	mkdir -p "$TINYVM_HOME"/sandboxes/{one,two}
	touch "$TINYVM_HOME"/sandboxes/{one,two}/settings
	[ "$(offers st)" = 'start stop' ]
	[ "$(offers run --cp)" = --cpus ]
	[ "$(offers attach --r)" = --read-only ]
	[ "$(offers exec -t -u root '')" = 'one two' ]
	[ "$(offers exec --user = root o)" = one ]
	[ "$(offers cp o)" = one: ]
	[ "$(offers run bu)" = busybox ]
	[ "$(offers im)/$(offers image i)/$(offers image pull --in)" = 'image/import inspect/--insecure' ]
	[ "$(offers image rm bu)" = busybox ]
	[ -z "$(offers exec -u '')$(offers exec one -- --t)" ]
}

@test "the kernels and BusyBox ship with their licence, source and configuration" {
	local prefix
	for prefix in "$INSTALLED" "$UNPACKED"; do
		cd "$prefix/share"
		grep -A4 '^Linux 6\.' doc/tinyvm/NOTICES | grep Source:
		grep -A4 '^BusyBox' doc/tinyvm/NOTICES | grep Source:
		grep -q 'GNU GENERAL PUBLIC LICENSE' doc/tinyvm/licenses/GPL-2
		ls tinyvm/kernels/{default,min}/{vmlinux,config}
	done
}

@test "the .deb's static library looks for its programs in /usr" {
	cd "$BATS_TEST_TMPDIR"
	compile "$UNPACKED" static --static
	mkdir -p libexec/tinyvm
	printf '#!/bin/sh\n: >"%s/started"\n' "$PWD" | install /dev/stdin libexec/tinyvm/tinyvm-keeper
	run ! unshare --map-root-user --mount sh -c 'mount --bind libexec /usr/libexec && ./static true'
	[ -e started ]
}

@test "make install gives a command, a lab and libraries that work with the checkout gone" {
	cd "$BATS_TEST_TMPDIR"
	compile "$INSTALLED" shared
	compile "$INSTALLED" static --static
	run -0 in_lab "$INSTALLED" "tinyvm run --boot-timeout 10m busybox -- echo command
		LD_LIBRARY_PATH='$INSTALLED/lib' ./shared echo shared
		./static echo static"
	[ "$output" = $'command\nshared\nstatic' ]
}

@test "the .deb gives a command, a lab and libraries that work with the checkout gone" {
	cd "$BATS_TEST_TMPDIR"
	compile "$UNPACKED" shared
	compile "$UNPACKED" static --static
	# The static library looks in /usr, where this test installs nothing.
	run -0 in_lab "$UNPACKED" "tinyvm run --boot-timeout 10m busybox -- echo command
		tinyvm run --boot-timeout 10m --kernel min busybox -- echo min
		LD_LIBRARY_PATH='$UNPACKED/lib' ./shared echo shared
		TINYVM_PREFIX='$UNPACKED' ./static echo static"
	[ "$output" = $'command\nmin\nshared\nstatic' ]
}
