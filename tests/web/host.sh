#!/usr/bin/env bash
# Runs the tests' scripts on a host that can boot guests, with a state directory of its own.
#
#   host.sh BUILD PORT
#
# Each line of stdin is a script in Base64. It answers with the status and, in Base64, the output.
# A server that listens at $LISTEN is reached at this machine's 127.0.0.1:PORT.
set -euo pipefail

build=$(realpath "$1")
if [ -z "${TINYVM_LAB:-}" ] && ! grep -q '^ok  *kvm' <<<"$("$build/bin/tinyvm" doctor 2>/dev/null)"; then
	exec "$build/bin/tinyvm-lab" --fresh --no-net --mem 8G --publish "$2" -- "$0" "$@"
fi

work=$(mktemp -d)
address=127.0.0.1
[ -z "${TINYVM_LAB:-}" ] || address=0.0.0.0
# The lab is slow to open the machine's files.
cp -a --sparse=always "$build"/{bin,libexec,share,tests/guest.img} "${BASH_SOURCE[0]%/*}/dev_server.sh" "$work"
cd "$work"
export HOME=$work TINYVM_HOME=$work/state PATH=$work/bin:/usr/sbin:/usr/bin:/sbin:/bin LISTEN=$address:$2
export SMALL='--mem 128M --start warm --boot-timeout 10m'

clean_up() {
	tinyvm web --stop
	tinyvm ls --json | jq -r '.[].name' | xargs -r tinyvm rm --force
	rm -rf "$work"
}
[ -n "${TINYVM_LAB:-}" ] || trap clean_up EXIT

while read -r script; do
	status=0
	timeout 1800 bash -ec "$(base64 -d <<<"$script")" </dev/null &>output || status=$?
	echo "$status $(base64 -w0 output)"
done
