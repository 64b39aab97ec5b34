# Scales the example's Deployment to the replicas that its pool needs. docs/capacity.md explains it.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: vllm
  namespace: llm
spec:
  scaleTargetRef:
    name: vllm
  # An engine with no traffic tells nothing of its capacity, so the pool never goes to zero.
  minReplicaCount: 2
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
        scaleDown:
          # An engine takes minutes to start, so a replica is given up only after a long lull.
          stabilizationWindowSeconds: 3600
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # Add the model, if other Deployments share this pool.
        query: sum(pool:toktach_replicas_needed:count{namespace="llm", pool="l4"})
        threshold: "1"
        # While the capacity is unknown, the pool keeps its size.
        ignoreNullValues: "false"
