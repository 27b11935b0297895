#!/usr/bin/env bash
# Imports the images postgres, redis and nginx into a home. It needs Debian.
#
#   images.sh TINYVM HOME
#
# They share one layer of Debian's packages. Users, directories, entry points and stop signals are
# those that the official images of these servers have.
# shellcheck disable=SC2016 # apt and mmdebstrap expand these
set -euo pipefail

HERE=$(realpath "${BASH_SOURCE[0]%/*}")
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
tinyvm=$(realpath "$1")
TINYVM_HOME=$(realpath -m "$2")
export TINYVM_HOME
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

make_layer() {
	local mirror
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	mmdebstrap --quiet --variant=essential --format=tar --skip=cleanup/run --dpkgopt=force-unsafe-io \
		--include=postgresql-15,redis-server,nginx,gosu \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--aptopt="$(apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Valid-Until && echo '// end')" \
		--customize-hook="upload ${HERE@Q}/entry.sh /usr/local/bin/docker-entrypoint.sh" \
		--customize-hook='chroot "$1" sh -ec "chmod 755 /usr/local/bin/docker-entrypoint.sh
			pg_dropcluster 15 main
			install -d -o postgres -g postgres -m 3777 /var/run/postgresql /var/lib/postgresql/data
			install -d -o redis -g redis /data
			ln -sf /dev/stdout /var/log/nginx/access.log
			ln -sf /dev/stderr /var/log/nginx/error.log"' \
		bookworm layer.tar "deb $mirror bookworm main"
}

# import NAME MEMBERS_OF_ITS_CONFIGURATION
import() {
	local config
	printf '{"os":"linux","architecture":"%s","config":{%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$(dpkg --print-architecture)" "$2" "$layer_digest" >config
	config=$(sha256sum <config | cut -c1-64).json
	mv config "$config"
	printf '[{"Config":"%s","Layers":["layer.tar"]}]' "$config" >manifest.json
	tar -c manifest.json "$config" layer.tar | "$tinyvm" image import --quiet --disk-size 768M - "$1" >/dev/null
}

make_layer
layer_digest=$(sha256sum <layer.tar | cut -c1-64)
import postgres '"Env":["PATH='$SYSTEM_PATH':/usr/lib/postgresql/15/bin","PGDATA=/var/lib/postgresql/data","LANG=C.UTF-8"],
	"Entrypoint":["docker-entrypoint.sh"],"Cmd":["postgres"],"Volumes":{"/var/lib/postgresql/data":{}},
	"ExposedPorts":{"5432/tcp":{}},"StopSignal":"SIGINT"'
import redis '"Env":["PATH='$SYSTEM_PATH'"],"Entrypoint":["docker-entrypoint.sh"],"Cmd":["redis-server"],
	"WorkingDir":"/data","Volumes":{"/data":{}},"ExposedPorts":{"6379/tcp":{}}'
import nginx '"Env":["PATH='$SYSTEM_PATH'"],"Entrypoint":["docker-entrypoint.sh"],"Cmd":["nginx","-g","daemon off;"],
	"ExposedPorts":{"80/tcp":{}},"StopSignal":"SIGQUIT"'
# The tests run as another user.
chmod -R a+rX "$TINYVM_HOME"
