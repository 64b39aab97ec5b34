# The same as keda.yaml, for a cluster with prometheus-adapter. Use one of the two. The adapter's chart needs:
#
#   rules:
#     external:
#       - seriesQuery: pool:toktach_replicas_needed:count
#         resources: {overrides: {namespace: {resource: namespace}}}
#         name: {as: toktach_replicas_needed}
#         metricsQuery: sum(<<.Series>>{<<.LabelMatchers>>})
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: vllm
  namespace: llm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: vllm}
  minReplicas: 2
  maxReplicas: 20
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 0
    scaleDown:
      stabilizationWindowSeconds: 3600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
  metrics:
    - type: External
      external:
        metric:
          name: toktach_replicas_needed
          selector:
            matchLabels: {pool: l4}
        target: {type: AverageValue, averageValue: "1"}
