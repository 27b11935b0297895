#!/usr/bin/env bash
# Writes the image localhost/box:1, which is the machine's BusyBox, as `docker save` would.
#
#   image.sh FILE
set -euo pipefail

output=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
install -D "$(type -P busybox)" root/bin/busybox
install -d -m 1777 root/tmp
for applet in $(busybox --list); do
	[ "$applet" = busybox ] || ln -s busybox "root/bin/$applet"
done
tar -C root -cf layer.tar --owner=0 --group=0 .
jq -n --arg layer "sha256:$(sha256sum <layer.tar | cut -c1-64)" '{architecture: "amd64", os: "linux",
	config: {Env: ["PATH=/bin"], Cmd: ["sleep", "365d"]}, rootfs: {type: "layers", diff_ids: [$layer]}}' >config.json
jq -n '[{Config: "config.json", RepoTags: ["localhost/box:1"], Layers: ["layer.tar"]}]' >manifest.json
tar -cf "$output" manifest.json config.json layer.tar
