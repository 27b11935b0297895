# Downloads from the machine's Debian or Ubuntu mirror with an apt of our own, which needs no root and
# installs nothing. It follows distribution.sh and download.sh.
# shellcheck shell=bash disable=SC2034,SC2154

# What tinyvm and its end-to-end tests use. A pattern stands for a name with a version in it.
USER_SPACE=(bash coreutils dash debianutils diffutils findutils grep gzip libc-bin mawk mount sed tar
	util-linux curl device-tree-compiler e2fsprogs git iproute2 jq openssl procps python3 socat
	tmux binutils libtsan2 docker-registry skopeo umoci xz-utils zstd
	'?and(?name("^lib(archive|http-parser|inih|jansson|seccomp|slirp|xxhash)[0-9]"),?not(?virtual))')

# Sets $own to the machine's release, $release to the one to fetch from, and $suite to the part of
# that which has the newest QEMU and Linux. Debian 12's own QEMU 7.2 hangs guests that have two
# vCPUs, and Ubuntu 22.04's is older still.
check_machine() {
	own=$codename keyring=/usr/share/keyrings/$family-archive-keyring.gpg
	# Unstable calls itself by the name of the next release.
	[[ $family != debian || -z $(apt-get indextargets 'Codename: sid') ]] || own=sid
	release=$own suite=$own
	case $own in
	bookworm) suite=bookworm-backports ;;
	jammy) release=noble suite=noble ;;
	buster | bullseye | bionic | focal | '')
		die "fetching $what takes Debian 12 or Ubuntu 22.04 or later; run it in a container of one"
		;;
	esac
	[ -r "$keyring" ] || die "$keyring is missing; install ${family/debian/debian-archive}-keyring"
}

# Before the first `apt-get update` nothing says which source is the distribution's; its signature will.
# shellcheck disable=SC2016 # apt expands these
list_mirrors() {
	{
		apt-get indextargets --format '$(REPO_URI)' "Label: ${family^}" "Codename: $own"
		apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Component: main' |
			sed -nE "s/ ($own|(old)*stable|testing|unstable|sid)$//p"
	} | awk '!seen[$0]++'
}

# The machine's proxy and credentials apply; its sources, pins, lists and hooks do not.
configure_apt() {
	rm -rf apt
	mkdir -p apt/lists/partial apt/archives/partial apt/empty
	: >apt/status
	cat >apt/config <<-EOF
		#clear APT::Update::Pre-Invoke;
		#clear APT::Update::Post-Invoke;
		#clear APT::Update::Post-Invoke-Success;
		#clear APT::Architectures;
		APT::Architecture "$1";
		APT::Architectures { "$1"; };
		APT::Default-Release "";
		APT::Sandbox::User "root";
		Acquire::Languages "none";
		Acquire::Retries "3";
		Dir::Cache "$PWD/apt";
		Dir::Cache::pkgcache "pkgcache.bin";
		Dir::Etc::preferences "/dev/null";
		Dir::Etc::preferencesparts "$PWD/apt/empty";
		Dir::Etc::sourcelist "$PWD/apt/sources.list";
		Dir::Etc::sourceparts "$PWD/apt/empty";
		Dir::State::lists "$PWD/apt/lists";
	EOF
	# For another architecture or release, nothing counts as installed.
	[[ $1 == "$(dpkg --print-architecture)" && $release == "$own" ]] ||
		echo "Dir::State::status \"$PWD/apt/status\";" >>apt/config
}

private() { "$1" -c apt/config "${@:2}"; }

# update_lists ARCHITECTURE fetches those of $release and $suite.
update_lists() {
	local mirrors mirror suites=("$release" "$suite") components=main
	[ "$family" = debian ] || suites+=("$release-updates") components='main universe'
	configure_apt "$1"
	mapfile -t mirrors < <(list_mirrors)
	((${#mirrors[@]})) || die "apt's sources name no mirror of ${family^} $own; add one"
	for mirror in "${mirrors[@]}"; do
		printf '%s\n' "${suites[@]}" | uniq |
			sed "s|^|deb [arch=$1 signed-by=$keyring] $mirror |; s|$| $components|" >apt/sources.list
		if private apt-get update --error-on=any; then return; fi
	done
	failed
}

# from SUITE PACKAGE... names them so that a newer version on the machine does not hide the suite's.
# On Ubuntu the lists have the updates too, and the newest is wanted.
from() {
	local names=("${@:2}")
	[ "$family" = ubuntu ] || names=("${names[@]/%//$1}")
	printf '%s\n' "${names[@]}"
}

# download_tools ARCHITECTURE fills root/.
# shellcheck disable=SC2046,SC2086 # one package a word
download_tools() {
	local qemu=qemu-system-x86 backports=() lacking
	[ "$1" = x86_64 ] || qemu='qemu-system-arm'
	[ "$suite" = "$release" ] || backports=(-t "$suite")
	update_lists amd64
	lacking=$(private apt-get install --simulate --no-install-recommends "${backports[@]}" \
		$qemu kmod xz-utils zstd | awk '$1 == "Inst" && $2 ~ /^(lib|zlib|kmod|xz-utils|zstd)/ { print $2 }')
	private apt-get download "${backports[@]}" $lacking $(from "$release" busybox-static) \
		$(from "$suite" $qemu qemu-system-common qemu-system-data seabios)
	unpack root ./*.deb
}

# Prints a package, and those that it needs of the ones that hold a kernel or modules.
kernel_packages() {
	local needed
	echo "$1"
	for needed in $(private apt-cache show --no-all-versions "$(from "$suite" "$1")" | sed -n 's/^Depends://p' |
		tr , '\n' | grep -oP '^ \Klinux-(image|base|binary|modules|modules-extra)-[0-9]\S*'); do
		kernel_packages "$needed"
	done
}

# download_kernel ARCHITECTURE [RELEASE] fills kernel/, and for arm64 adds a BusyBox of that kind.
# shellcheck disable=SC2046 # one package a word
download_kernel() {
	local architecture=${1/x86_64/amd64} flavour
	flavour=$architecture
	[ "$family" = debian ] || flavour=generic
	[ -z "${2:-}" ] || release=$2 suite=$2
	[[ -d apt && $architecture == amd64 ]] || update_lists "$architecture"
	private apt-get download $(from "$suite" $(kernel_packages "linux-image-$flavour" | sort -u))
	[ "$architecture" = amd64 ] || private apt-get download "busybox-static/$release"
	unpack kernel ./*.deb
}

# No package's scripts run, so their links and Python's compiled files are made here.
download_user_space() {
	private apt-get install --download-only --yes --no-install-recommends "${USER_SPACE[@]}"
	unpack user apt/archives/*.deb
	rm -rf user/usr/share/doc
	ln -s mawk user/usr/bin/awk
	ln -s which.debianutils user/usr/bin/which
	[ ! -x /usr/bin/python3 ] || /usr/bin/python3 -m compileall -q -s user -p / user/usr/lib/python3.*
}
