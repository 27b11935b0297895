# What every download into the user's cache shares. The script that sources this defines die, to
# write on descriptor 4, and $what it fetches.
# shellcheck shell=bash disable=SC2154

failed() {
	((BASH_SUBSHELL == 0)) || exit 1
	die "cannot fetch $what: $(grep -im 1 -E '^(E|error):' "$log" || tail -n 1 "$log"); the log is $log"
}

# begin_fetch RESULT NOTICE... enters an empty directory, or exits if another process made RESULT.
begin_fetch() {
	result=$1
	log=${result%/*}/fetch.log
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
	rm -rf apt pacman
	sync -f .
	mv "$result.partial" "$result"
}

# unpack DIRECTORY PACKAGE... uses the files up. /bin, /lib and /sbin are in /usr, as they are on
# every distribution.
unpack() {
	local package
	mkdir -p "$1"/usr/{bin,lib,lib64,sbin}
	ln -sfn -t "$1" usr/{bin,lib,lib64,sbin}
	for package in "${@:2}"; do
		case $package in
		*.deb) dpkg-deb --fsys-tarfile "$package" ;;
		*.rpm) rpm2archive - <"$package" | gzip -dc ;;
		*) zstd -dc "$package" ;;
		esac | tar -x -C "$1" --keep-directory-symlink --no-same-owner \
			--exclude='usr/share/'{man,locale,info}
		rm "$package"
		# Some of Fedora's directories cannot be written, even by their owner.
		[[ $package != *.rpm ]] || chmod -R u+w "$1"
	done
}
