# Downloads from the machine's Debian mirror with an apt of our own, which needs no root and installs
# nothing. The script that sources this defines die, to write on descriptor 4, and $what it fetches.
# shellcheck shell=bash disable=SC2034,SC2154

KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

failed() {
	((BASH_SUBSHELL == 0)) || exit 1
	die "cannot fetch $what: $(grep -m 1 '^E:' "$log" || tail -n 1 "$log"); the log is $log"
}

# Sets $release, and $suite to the one that has QEMU 10 and Linux 6.12.
choose_suites() {
	local ID='' VERSION_ID='' VERSION_CODENAME=''
	# shellcheck source=/dev/null
	[ ! -r /etc/os-release ] || . /etc/os-release
	if [ "$ID" != debian ] || ((${VERSION_ID:-99} < 12)) ||
		[ "$(dpkg --print-architecture)" != amd64 ]; then
		die "fetching $what takes apt on Debian 12 or later, on x86-64;" \
			"run it in a Debian container"
	fi
	[ -r "$KEYRING" ] || die "$KEYRING is missing; install debian-archive-keyring"
	release=$VERSION_CODENAME
	suite=$release
	[ "$VERSION_ID" != 12 ] || suite=$release-backports
}

# begin_fetch RESULT NOTICE... enters an empty directory, or exits if another process made RESULT.
begin_fetch() {
	result=$1
	log=${result%/*}/fetch.log
	choose_suites
	exec 9>"${result%/*}/fetch.lock"
	flock 9
	[ ! -d "$result" ] || exit 0
	printf '%s\n' "${@:2}" >&2
	exec </dev/null >"$log" 2>&1
	export LC_ALL=C
	umask 022
	trap failed ERR
	trap 'rm -rf "$result.partial"' EXIT
	rm -rf "$result.partial"
	mkdir "$result.partial"
	cd "$result.partial" || failed
}

# The result appears whole or not at all.
end_fetch() {
	rm -rf apt
	sync -f .
	mv "$result.partial" "$result"
}

# Before the first `apt-get update` nothing says which source is Debian's; its signature will.
# shellcheck disable=SC2016 # apt expands these
list_mirrors() {
	{
		apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $release"
		apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Component: main' |
			sed -nE "s/ ($release|(old)*stable|testing|unstable|sid)$//p"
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
	# For another architecture, nothing counts as installed.
	[ "$1" = "$(dpkg --print-architecture)" ] || cat >>apt/config <<-EOF
		#clear APT::Architectures;
		APT::Architecture "$1";
		APT::Architectures { "$1"; };
		Dir::State::status "$PWD/apt/status";
	EOF
}

private() { "$1" -c apt/config "${@:2}"; }

# update_lists ARCHITECTURE SUITE...
update_lists() {
	local mirrors mirror
	configure_apt "$1"
	mapfile -t mirrors < <(list_mirrors)
	((${#mirrors[@]})) || die "apt's sources name no mirror of Debian $release; add one"
	for mirror in "${mirrors[@]}"; do
		printf '%s\n' "${@:2}" | uniq |
			sed "s|^|deb [arch=$1 signed-by=$KEYRING] $mirror |; s|$| main|" >apt/sources.list
		if private apt-get update --error-on=any; then return; fi
	done
	failed
}

# unpack DIRECTORY PACKAGE... uses the files up. As on Debian, /bin, /lib and /sbin are in /usr.
unpack() {
	local package
	mkdir -p "$1"/usr/{bin,lib,sbin}
	ln -sfn -t "$1" usr/{bin,lib,sbin}
	for package in "${@:2}"; do
		dpkg-deb --fsys-tarfile "$package" | tar -x -C "$1" --keep-directory-symlink \
			--no-same-owner --exclude=./usr/share/{man,locale,info}
		rm "$package"
	done
}
