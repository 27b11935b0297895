#!/usr/bin/env bash
# The images' entry point: it starts as root, becomes the server's user, and sets up an empty database.
set -euo pipefail

case $1 in
postgres) user=postgres folders=("$PGDATA" /var/run/postgresql) ;;
redis-server) user=redis folders=(.) ;;
*) exec "$@" ;;
esac
if [ "$(id -u)" = 0 ]; then
	chown -R "$user" "${folders[@]}"
	exec gosu "$user" "$0" "$@"
fi
if [[ $user = postgres && ! -s $PGDATA/PG_VERSION ]]; then
	initdb --auth-host=scram-sha-256 --pwfile=<(echo "${POSTGRES_PASSWORD:?}")
fi
exec "$@"
