#!/usr/bin/env bats
# Installs tinyvm from a fresh clone, with make install and as a tarball, deletes the clone, and tries both.

load package

declared() {
	cc -E -P "$INSTALLED/include/tinyvm.h" | grep -v typedef | grep -oP '\btinyvm_\w+(?=\()' | sort
}

manual() {
	groff -man -ww -Tascii -rLL=300n -P-cbou "$1" 2>"$BATS_TEST_TMPDIR/warnings"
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
		page=$(manual "$INSTALLED/share/man/man1/$program.1")
		run -0 "$SOURCE/tools/dev/package/help.sh" "$INSTALLED/bin/$program"
		while read -r word; do
			[[ $page == *"$word"* ]]
		done < <(grep -oP '^Usage: \K.*|--[a-z-]+' <<<"$output")
	done
	page=$(manual "$INSTALLED/share/man/man3/libtinyvm.3")
	for word in $(declared); do
		[[ $page == *"$word("* ]]
	done
}

@test "bash completes commands, options and sandboxes" {
	# shellcheck disable=SC2030 # each test has its own
	export TINYVM_HOME=$BATS_TEST_TMPDIR
	mkdir -p "$TINYVM_HOME"/sandboxes/{one,two}
	touch "$TINYVM_HOME"/sandboxes/{one,two}/settings
	[ "$(offers st)" = 'start stats stop' ]
	[ "$(offers run --cm)" = --cmdline ]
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
	for prefix in "$INSTALLED" "$DIST"; do
		cd "$prefix/share"
		grep -A4 '^Linux 6\.' doc/tinyvm/NOTICES | grep Source:
		grep -A4 '^BusyBox' doc/tinyvm/NOTICES | grep Source:
		grep -q 'GNU GENERAL PUBLIC LICENSE' doc/tinyvm/licenses/GPL-2
		ls tinyvm/kernels/{default,min}/{vmlinux,config}
	done
}

@test "the packages have the web page, and a build without it says how to get it" {
	# shellcheck disable=SC2031 # each test has its own
	export TINYVM_HOME=$BATS_TEST_TMPDIR/home
	run -125 "$INSTALLED/bin/tinyvm" web --no-browser
	[[ $output = *'make web'* ]]
	[ -z "${HAS_DPKG:-}" ] || ls "$UNPACKED"/share/tinyvm/page/{index.html,main.js,main.css,xterm.LICENSE}
	run -125 "$DIST/bin/tinyvm" web --listen nowhere
	[[ $output = *'did not start: --listen takes ADDR:PORT'* ]]
	url=$(BROWSER=true "$DIST/bin/tinyvm" web --listen 127.0.0.1:0 3>&-)
	run curl --noproxy '*' -sS "${url%%#*}page/main.js"
	"$DIST/bin/tinyvm" web --stop
	[[ $output = *'No sandboxes yet'* ]]
	run -7 curl --noproxy '*' -s "$url"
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
