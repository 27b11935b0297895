#!/usr/bin/env bash
# A Kubernetes node in the lab: containerd, the kubelet and kube-proxy. cluster.sh starts it.
#
#   node.sh BUILD CLUSTER_DIRECTORY NUMBER
set -euo pipefail

build=$1 cluster=$2 number=$3
work=$TMPDIR/node
# shellcheck source=tests/cluster/private_host.sh
. "${BASH_SOURCE[0]%/*}/private_host.sh"

# The lab is slow to open the machine's files.
mkdir -p "$work/tinyvm" /etc/cni/tinyvm
cp -a --sparse=always "$build"/{bin,libexec,share} "$work/tinyvm"
sysctl -qw net.ipv4.ip_forward=1

cat >/etc/cni/tinyvm/pods.conflist <<-END
	{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
	 "ipam": {"type": "host-local", "subnet": "10.244.$number.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
{
	sed "s|/usr/local/bin|$work/tinyvm/bin|" "$build/share/tinyvm/containerd.toml"
	cat <<-END
		[plugins."io.containerd.grpc.v1.cri".cni]
		bin_dir = "/usr/lib/cni"
		conf_dir = "/etc/cni/tinyvm"
	END
} | sed 's|^version = 2|&\n[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "localhost/box:1"|; /SystemdCgroup/d' >"$work/containerd.toml"
cat >"$work/kubelet.yaml" <<-END
	kind: KubeletConfiguration
	apiVersion: kubelet.config.k8s.io/v1beta1
	port: $((10300 + number))
	containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
	runtimeRequestTimeout: 10m
	authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
	authorization: {mode: AlwaysAllow}
	clusterDNS: [10.96.0.10]
	clusterDomain: cluster.local
	resolvConf: ""
	syncFrequency: 15s
END
sed 's/127.0.0.1/10.213.0.2/' "$cluster/kubeconfig" >"$work/kubeconfig"

# It stands in for the cluster's name server.
ip address add 10.96.0.10/32 dev lo
dnsmasq --no-resolv --no-hosts --address /shop.default.svc.cluster.local/10.96.0.80 --local /cluster.local/
containerd --config "$work/containerd.toml" &
until ctr -n k8s.io image import "$cluster/box.tar"; do sleep 2; done
# It leaves conntrack's settings alone, since that module may not be loaded yet.
kube-proxy --kubeconfig "$work/kubeconfig" --hostname-override "node-$number" \
	--conntrack-{max-per-core,tcp-timeout-established,tcp-timeout-close-wait}=0 &
kubelet --config "$work/kubelet.yaml" --kubeconfig "$work/kubeconfig" --hostname-override "node-$number" --node-ip 10.213.0.15
