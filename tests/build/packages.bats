#!/usr/bin/env bats
# packages.sh on each distribution, with stand-ins for the package managers that only write a log.
# shellcheck disable=SC2016 # the stand-ins expand these

load build

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	unset SKIP_PACKAGES KERNEL_SOURCE
	: >log
	: >installed
	: >offered
	stand_in dpkg-query 'sed "s/.*/installed &, /" installed'
	stand_in apt-cache 'if grep -qx "$2" offered; then echo "  Candidate: 1.0"; fi'
	stand_in apt-get 'echo "apt-get $*" >>log; [ "$1" != update ] || [ ! -e later ] || cp later offered'
	stand_in rpm 'grep -qx "${!#}" installed'
	stand_in dnf 'echo "dnf $*" >>log'
	stand_in pacman 'case $1 in
		-T) printf "%s\n" "${@:2}" | grep -vxFf installed && exit 127 ;;
		-Si) grep -qx "$2" offered ;;
		*) echo "pacman $*" >>log ;;
		esac'
}

# on OS_RELEASE ARGUMENT... runs packages.sh as that distribution's root.
on() {
	tr ';' '\n' <<<"$1" >os-release
	unshare --map-root-user --mount sh -ec 'mount --bind os-release /etc/os-release; exec "$@"' sh \
		${USER_ID:+unshare --map-user="$USER_ID"} "$TOOLS/dev/build/packages.sh" "${@:2}"
}

@test "each family installs just what is missing, by its own names and with its own manager" {
	local case release package command
	for case in 'ID=debian|liburing-dev|apt-get install' 'ID=ubuntu;ID_LIKE=debian|libinih-dev|apt-get install' \
		'ID=linuxmint;ID_LIKE="ubuntu debian"|musl-tools|apt-get install' 'ID=fedora|inih-devel|dnf install' \
		'ID=rocky;ID_LIKE="rhel centos fedora"|glibc-static|dnf install' 'ID=arch|libinih|pacman -S ' \
		'ID=endeavouros;ID_LIKE=arch|musl|pacman -S '; do
		IFS='|' read -r release package command <<<"$case"
		on "$release" --list build | grep -vx "$package" >installed
		run -0 on "$release" build
		[[ $(tail -n 1 log) =~ ^"$command"( ?-[^ ]+| [A-Z][^ ]+)*" $package"$ ]]
		echo "$package" >>installed
		: >log
		run -0 on "$release" build
		[[ ! -s log && -z $output ]]
	done
}

@test "the kernel's source package is installed only where apt has it" {
	on ID=ubuntu --list build | grep -v linux-source >installed
	run -0 on ID=ubuntu build
	[ ! -s log ]
	# A new machine has no lists until they are updated.
	sed -i /^flex$/d installed
	echo linux-source-6.12 >later
	run -0 on ID=debian build
	[[ $(tail -n 1 log) == *' flex linux-source-6.12' ]]
}

@test "an ordinary user goes through sudo, or is told the command for root" {
	stand_in sudo 'echo "sudo $1" >>log; [ ! -e refused ] && "$@"'
	USER_ID=1234 run -0 on ID=fedora arm64
	[ "$(<log)" = $'sudo true\nsudo env\ndnf install -q -y --setopt=install_weak_deps=False libfdt-devel' ]
	touch refused
	USER_ID=1234 run -1 on ID=arch arm64
	[[ ${lines[-1]} == *'sudo was refused; run as root: pacman -Syu --needed dtc' ]]
}

@test "a manager that fails is named, with the way out" {
	stand_in dnf 'exit 1'
	run -1 on ID=fedora arm64
	[[ ${lines[-1]} == *'dnf could not install'*'dnf install libfdt-devel'*SKIP_PACKAGES=1 ]]
}

@test "an unknown distribution, an unknown group and work that takes apt each get one line" {
	run -1 on ID=nixos build
	one_line 'none of apt, dnf and pacman' liburing-dev SKIP_PACKAGES=1
	SKIP_PACKAGES=1 run -0 on ID=nixos build
	run -1 on ID=debian builds
	one_line "no group 'builds'" ' build '
	run -1 on ID=fedora build cross
	one_line "'cross' come only with apt" Debian
	[ ! -s log ]
}

@test "every row of the table has a name, or a dash, for each manager" {
	run -0 awk '/^[^#]/ && NF != 4' "$TOOLS/dev/build/packages.txt"
	[ -z "$output" ]
}

@test "make names every missing header and program in one line, and compiles nothing" {
	run -2 env -u MAKEFLAGS -u MAKELEVEL make -s -C "$TOOLS/.." -j2 BUILD="$PWD/build" \
		NEEDED='stdio.h absent.h sh absent-program'
	[[ ${#lines[@]} = 2 && ${lines[0]} == *'lacks absent.h absent-program;'*'packages.sh build' ]]
	[ ! -e build ]
}
