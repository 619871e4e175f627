# Scales the service of vllm-cpu.yaml on its queue. Leave replicas out of the service's manifest, or each apply resets it.
# The metric comes from Prometheus through an adapter: see docs/scaling.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: smol
spec:
  scaleTargetRef: {apiVersion: textgen.dev/v1alpha1, kind: TextGenService, name: smol}
  minReplicas: 2
  maxReplicas: 8
  metrics:
  - type: Pods
    pods:
      metric: {name: textgen_queue_depth}
      target: {type: AverageValue, averageValue: "4"}
  behavior:
    # A replica takes minutes to load: add few at a time, and do not hurry to lose them.
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 300}]
    scaleDown:
      stabilizationWindowSeconds: 900
