#!/usr/bin/env bash
# `make web-demo`: a few sandboxes in a state directory of their own, and the page that shows them.
#
#   web-demo.sh BUILD
# shellcheck disable=SC2016 # the guests expand these
set -euo pipefail

bin=$(realpath "$1")/bin
port=${PORT:-49980}
if [ -z "${TINYVM_LAB:-}" ] && ! grep -q '^ok  *kvm' <<<"$("$bin/tinyvm" doctor 2>/dev/null)"; then
	echo "KVM cannot boot Linux here, so this runs in tinyvm-lab, and takes a minute." >&2
	exec "$bin/tinyvm-lab" --fresh --no-net --publish "$port" -- "$0" "$@"
fi

work=$(mktemp -d)
address=127.0.0.1
[ -z "${TINYVM_LAB:-}" ] || address=0.0.0.0
export TINYVM_HOME=$work/state PATH=$bin:$PATH

clean_up() {
	tinyvm web --stop
	tinyvm ls | awk 'NR > 1 { print $1 }' | xargs -r tinyvm rm --force
	rm -rf "$work"
}
trap 'kill $(jobs -p) 2>/dev/null || true; clean_up' EXIT
trap exit INT TERM

# start NAME SCRIPT OPTION...
start() { tinyvm run -d -t --mem 128M --boot-timeout 10m --name "$1" "${@:3}" busybox -- sh -c "$2" >/dev/null; }

mkdir "$work/shop"
cd "$work/shop"
echo '<h1>A shop</h1>' >index.html
start shop 'httpd -f -p 3000' --workspace --allow example.com
tinyvm exec shop -- sh -c 'echo "<p>Open soon</p>" >>index.html; ! wget -q http://tracker.invalid/ 2>/dev/null'
start tests 'while :; do seq 3000 | md5sum; sleep $((RANDOM % 5)); done'
start shell sh
start napper 'sleep 1d'
tinyvm pause napper

url=$(tinyvm web --listen "$address:$port" --no-browser)
printf 'Open this within 15 minutes. Ctrl-C ends the demo, and deletes its sandboxes.\n\n    %s\n\n' "$url"
while :; do
	sleep 1d &
	wait
done
