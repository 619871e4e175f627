# DeepSeek-V3 with its experts spread over two nodes, which takes InfiniBand or RoCE. The names of the RDMA resource, the
# network adapters and the second network depend on your cluster. This has never been run: see docs/multi-node.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: deepseek-rdma
spec:
  model:
    uri: hf://deepseek-ai/DeepSeek-V3
  accelerator:
    type: nvidia
    memory: 80Gi
    count: 8
    nodes: 2
  engine:
    parallelism: {tensor: 8, data: 2, expert: true}
    resources:
      limits: {rdma/rdma_shared_device_a: 1}
    env:
      - {name: NCCL_IB_HCA, value: mlx5}
      - {name: NCCL_SOCKET_IFNAME, value: net1}   # leave out to use the pod's own interface
  podTemplate:
    metadata:
      annotations: {k8s.v1.cni.cncf.io/networks: rdma-net}   # Multus adds it as net1
