"""The nodes' names, and the settings of the programs that make them a cluster."""

import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from testbed.base_image import SLEEPER
from testbed.node_network import authority, families

NAME, SECOND_NAME = "node1", "node2"
SECOND_TAINT = "testbed.invalid/second-node"
"""Keeps off the second node all pods but those of the test that started it."""
ADDRESS = families()[0].node
HUB_PORT = 8080
HUB = f"http://{authority(ADDRESS, HUB_PORT)}"
MARKER = Path("/run/textgen-test-node")
"""Exists only inside the node's namespaces."""
SECOND_MARKER = Path("/run/textgen-test-second-node")

_PODS, _SECOND_PODS = [each.pods for each in families()], [each.second_pods for each in families()]
_SERVICES = ",".join(each.services for each in families())


def files(state: Path, images: Path, cni_plugins: Path) -> Mapping[str, str]:
    """The configuration files, by their name in the state folder, which is where the programs run."""
    token = secrets.token_hex(16)
    return {
        "tokens.csv": f"{token},admin,admin,system:masters\n",
        "kubeconfig": _kubeconfig(token, state / "certificates/apiserver.crt"),
        "Corefile": f".:53 {{\nbind {ADDRESS}\nkubernetes cluster.local {{\nkubeconfig kubeconfig testbed\n}}\n}}\n",
        **_any_nodes_files(state, images, cni_plugins, _PODS, []),
    }


def second_files(state: Path, images: Path, cni_plugins: Path) -> Mapping[str, str]:
    return _any_nodes_files(state, images, cni_plugins, _SECOND_PODS, [SECOND_TAINT])


def _any_nodes_files(
    state: Path, images: Path, cni_plugins: Path, pods: Sequence[str], taints: Sequence[str]
) -> Mapping[str, str]:
    return {
        "kubelet.yaml": _kubelet(state, taints),
        "containerd.toml": _containerd(state, images, cni_plugins),
        "cni/pods.conflist": _pod_network(pods),
        "resolv.conf": f"nameserver {ADDRESS}\nsearch default.svc.cluster.local svc.cluster.local cluster.local\n"
        "options ndots:5\n",
        "hosts": f"127.0.0.1 localhost\n{ADDRESS} {NAME}\n",
    }


def _agents(addresses: Sequence[str], pods: Sequence[str]) -> Mapping[str, tuple[str, ...]]:
    return {
        "kubelet": ("--kubeconfig=kubeconfig", "--config=kubelet.yaml", f"--node-ip={','.join(addresses)}"),
        "kube-proxy": (
            "--kubeconfig=kubeconfig",
            "--proxy-mode=nftables",
            f"--cluster-cidr={','.join(pods)}",
            # Both defaults would need rights over the whole machine.
            "--conntrack-max-per-core=0",
            "--oom-score-adj=0",
        ),
    }


STORES: Mapping[str, tuple[str, ...]] = {
    "etcd": ("--data-dir=/run/etcd", "--logger=zap"),
    "containerd": ("--config=containerd.toml",),
    "kube-apiserver": (
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={ADDRESS}",
        f"--service-cluster-ip-range={_SERVICES}",
        "--cert-dir=certificates",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged",
        # With these a test assigns user ids, as OpenShift does.
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ),
}
"""What starts first, with its arguments."""

CLIENTS: Mapping[str, tuple[str, ...]] = {
    "kube-controller-manager": (
        "--kubeconfig=kubeconfig",
        "--leader-elect=false",
        "--root-ca-file=certificates/apiserver.crt",
        "--service-account-private-key-file=accounts.key",
        "--flex-volume-plugin-dir=/run/volume-plugins",
        # Two cores under an engine's start-up can keep the kubelet from reporting for a while.
        "--node-monitor-grace-period=10m",
    ),
    "kube-scheduler": ("--kubeconfig=kubeconfig", "--leader-elect=false"),
    **_agents([each.node for each in families()], _PODS),
    "coredns": ("-conf=Corefile",),
}
"""What starts once the API server answers."""

SECOND_AGENTS = _agents([each.second_node for each in families()], _SECOND_PODS)


def _pod_network(subnets: Sequence[str]) -> str:
    """Routed, not bridged: traffic between pods then meets kube-proxy's rules without br_netfilter."""
    addresses = {
        "type": "host-local",
        "ranges": [[{"subnet": subnet}] for subnet in subnets],
        "routes": [{"dst": each.everywhere} for each in families()],
    }
    return json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]})


def _kubeconfig(token: str, certificate: Path) -> str:
    cluster = {"server": f"https://{authority(ADDRESS, 6443)}", "certificate-authority": str(certificate)}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "admin"}}],
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
    )


def _kubelet(state: Path, taints: Sequence[str]) -> str:
    return yaml.safe_dump(
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "clusterDomain": "cluster.local",
            "clusterDNS": [ADDRESS],
            "resolvConf": "",
            "registerWithTaints": [{"key": key, "effect": "NoSchedule"} for key in taints],
            "podLogsDir": str(state / "logs/pods"),
            "volumePluginDir": "/run/volume-plugins",
            # Nothing outside the node's network can reach the kubelet.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            # The machine is not the kubelet's to manage: not its cgroups, its swap or its disk.
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "oomScoreAdj": 0,
            "failSwapOn": False,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        }
    )


def _containerd(state: Path, images: Path, cni_plugins: Path) -> str:
    return f"""
version = 2
root = "{images}"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SLEEPER}"
cni = {{ conf_dir = "{state}/cni", bin_dir = "{cni_plugins}" }}
# A machine that is itself a sandbox may lack CAP_SYS_RESOURCE, AppArmor and the hugetlb controller.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
"""
