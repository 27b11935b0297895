#!/usr/bin/env bash
# Runs a command beside a Kubernetes cluster, in namespaces that have no route out. The control plane
# runs on this machine, and each of NODES nodes in a lab.
#
#   cluster.sh BUILD COMMAND...
set -euo pipefail

for program in etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl; do
	type -P $program >/dev/null || { echo "cluster.sh: $program is not on PATH; see docs/testing.md" >&2 && exit 1; }
done
[ "$(id -u)" = 0 ] || exec sudo --preserve-env env "PATH=$PATH" "$0" "$@"
build=$(realpath "$1")
if [ $$ != 1 ]; then
	# The first use fetches its tools.
	"$build/bin/tinyvm-lab" --fresh --no-net -- true
	exec unshare --net --pid --fork --mount-proc --kill-child "$0" "$@"
fi

here=$(realpath "${BASH_SOURCE[0]%/*}")
cluster=$build/tests/cluster
rm -rf "$cluster"
mkdir -p "$cluster"
export KUBECONFIG=$cluster/kubeconfig NODES=${NODES:-2}
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY

start() { "$@" &>"$cluster/$1.log" & }

start_control_plane() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >tokens.csv
	openssl genrsa -out accounts.key 2>/dev/null
	cat >kubeconfig <<-END
		apiVersion: v1
		kind: Config
		current-context: test
		contexts: [{name: test, context: {cluster: test, user: admin}}]
		clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
		users: [{name: admin, user: {token: "$token"}}]
	END
	start etcd --data-dir etcd
	start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --token-auth-file tokens.csv \
		--service-account-{key,signing-key}-file=accounts.key --service-account-issuer https://cluster.invalid \
		--service-cluster-ip-range 10.96.0.0/16 --advertise-address 10.213.0.2 --kubelet-preferred-address-types Hostname
	timeout 300 sh -c 'until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 1; done'
	start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --root-ca-file certificates/apiserver.crt \
		--node-monitor-grace-period 10m
	start kube-scheduler --kubeconfig kubeconfig --leader-elect=false
}

ip link set lo up
"$here/image.sh" "$cluster/box.tar"
echo "127.0.0.1 localhost $(seq -f 'node-%.0f' -s ' ' "$NODES")" >"$cluster/hosts"
mount --bind "$cluster/hosts" /etc/hosts
for number in $(seq "$NODES"); do
	"$build/bin/tinyvm-lab" --fresh --mem 6G --publish $((10300 + number)) -- \
		unshare --mount "$here/node.sh" "$build" "$cluster" "$number" &>"$cluster/node-$number.log" </dev/null &
done
(cd "$cluster" && start_control_plane)
"${@:2}"
