#!/bin/bash
# TINYVM_HOME on eCryptfs and on NFS, both served by the lab's own kernel. It runs there, as root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

SMALL=(--kernel min --mem 128M --boot-timeout 10m)
cd "$TMPDIR"
mkdir lower encrypted exported nfs tree

# refused PHRASE COMMAND...
refused() {
	local said status=0
	said=$("${@:2}" 2>&1) || status=$?
	echo "$said"
	[[ $status = 125 && $said == *"$1"*TINYVM_HOME* ]]
}

try_ecryptfs() {
	local key
	/run/lab/modprobe ecryptfs
	key=$(echo made-up | ecryptfs-add-passphrase - | grep -oP '\[\K[0-9a-f]+')
	mount -i -t ecryptfs -o "ecryptfs_sig=$key,ecryptfs_cipher=aes,ecryptfs_key_bytes=16" lower encrypted
	export TINYVM_HOME=$PWD/encrypted
	refused 'no sparse files' tinyvm run "${SMALL[@]}" busybox -- true
	refused 'no sparse files' tinyvm run "${SMALL[@]}" --name kept busybox -- true
	refused 'no sparse files' tinyvm image import tree imported
	refused 'no sparse files' tinyvm doctor
	[ -z "$(find encrypted -type f)" ]
}

# The server listens on the lab's loopback, and the lab has no network card.
serve_nfs() {
	mount -t tmpfs none /var/lib
	mkdir /var/lib/nfs
	touch /var/lib/nfs/etab
	/run/lab/modprobe nfsd
	mount -t nfsd none /proc/fs/nfsd
	exportfs -i -o rw,async,no_root_squash,no_subtree_check,fsid=0 "127.0.0.1:$PWD/exported"
	rpc.mountd --no-nfs-version 3
	rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 --grace-time 10 --lease-time 10
	mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ nfs
}

try_nfs() {
	serve_nfs
	export TINYVM_HOME=$PWD/nfs
	tinyvm doctor | grep -E '^warning +state .*NFS'
	[ "$(tinyvm run "${SMALL[@]}" busybox -- echo quiet 2>&1)" = quiet ]
	tinyvm image import -q tree imported
	tinyvm image rm imported
	tinyvm run -d "${SMALL[@]}" --name kept --disk-size 16G busybox
	tinyvm exec kept -- sh -c 'echo memory >/dev/shm/note'
	tinyvm snapshot create kept saved
	refused 'cannot replace' tinyvm snapshot create kept saved
	tinyvm hibernate kept
	tinyvm resume kept
	[ "$(tinyvm exec kept -- cat /dev/shm/note)" = memory ]
	[ "$(tinyvm run --from saved -- cat /dev/shm/note 2>&1)" = memory ]
	(($(du -sm exported | cut -f1) < 500))
	tinyvm rm --force kept
	tinyvm snapshot rm saved
	while pgrep '^tinyvm-' >/dev/null; do sleep 0.1; done
	tinyvm prune
	find exported -mindepth 2 | tee left
	[ ! -s left ]
}

try_ecryptfs
try_nfs
