# Makes every kind of package from a fresh clone, once for all the files here, and deletes the clone.
# shellcheck shell=bash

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

setup_suite() {
	export WORK=$BATS_SUITE_TMPDIR SOURCE=${BASH_SOURCE[0]%/*}/../..
	export INSTALLED=$WORK/installed UNPACKED=$WORK/unpacked/usr STAGED="$WORK/staged here"
	publish "$WORK/origin.git"
	git clone -q "file://$WORK/origin.git" "$WORK/clone"
	(umask 077 && build install PREFIX="$INSTALLED")
	if [ -n "${HAS_DPKG:-}" ]; then
		build deb
		mv "$WORK"/clone/tinyvm_*.deb "$WORK/tinyvm.deb"
		dpkg-deb -x "$WORK/tinyvm.deb" "$WORK/unpacked"
	fi
	XZ_OPT=-0 build dist
	mv "$WORK"/clone/build/tinyvm-*.tar.xz "$WORK"
	mkdir "$WORK/bare"
	tar -xf "$WORK"/tinyvm-*.tar.xz -C "$WORK/bare"
	export DIST="$WORK/bare/any place: here"
	mv "$WORK"/bare/tinyvm-* "$DIST"

	mkdir -p "$STAGED/opt/bin"
	touch "$STAGED/opt/bin/neighbour"
	build install DESTDIR="$STAGED" PREFIX=/opt
	find "$STAGED" ! -type d >"$WORK/staged.list"
	mv "$WORK/clone/build" "$WORK/moved"
	build uninstall DESTDIR="$STAGED" PREFIX=/opt
	rm -rf "$WORK/clone" "$WORK/origin.git"
}
