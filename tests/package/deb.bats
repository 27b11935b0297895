#!/usr/bin/env bats
# The .deb, with its clone deleted. tests/bats.sh runs this file only where dpkg is the package manager.

load package

@test "the .deb depends on the package of every library that it loads" {
	local depends library package
	depends=" $(dpkg-deb -f "$WORK/tinyvm.deb" Depends | tr , ' ') "
	run -0 sh -c "readelf -d '$UNPACKED'/bin/* '$UNPACKED'/lib/*.so '$UNPACKED'/libexec/tinyvm/* 2>/dev/null |
		grep -oP 'NEEDED.*\[\K[^]]+' | sort -u"
	for library in "${lines[@]}"; do
		package=$(dpkg -S "*-linux-gnu/$library" | sed '/^diversion by/d; s/:.*//; q')
		[[ $depends == *" $package "* ]]
	done
}

@test "the .deb holds only root's files under /usr, with right checksums" {
	run -1 grep -vE '^.{5}-..-. root/root .* \./(usr/.*)?$|^l' < <(dpkg-deb -c "$WORK/tinyvm.deb")
	cd "$WORK/unpacked"
	dpkg-deb -I "$WORK/tinyvm.deb" md5sums | md5sum -c --quiet
}

@test "the .deb's static library looks for its programs in /usr" {
	cd "$BATS_TEST_TMPDIR"
	compile "$UNPACKED" static --static
	mkdir -p libexec/tinyvm
	printf '#!/bin/sh\n: >"%s/started"\n' "$PWD" | install /dev/stdin libexec/tinyvm/tinyvm-keeper
	run ! unshare --map-root-user --mount sh -c 'mount --bind libexec /usr/libexec && ./static true'
	[ -e started ]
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

@test "the .deb has the manuals and the notices" {
	cd "$UNPACKED/share"
	gzip -t man/man1/tinyvm{,-lab}.1.gz man/man3/libtinyvm.3.gz
	grep -A4 '^Linux 6\.' doc/tinyvm/copyright | grep Source:
	grep -A4 '^BusyBox' doc/tinyvm/copyright | grep 'Source: apt-get source busybox='
	grep -q 'GNU GENERAL PUBLIC LICENSE' doc/tinyvm/licenses/GPL-2
	ls tinyvm/kernels/{default,min}/{vmlinux,config}
}
