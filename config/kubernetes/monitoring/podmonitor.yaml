apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: toktach
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      toktach/scrape: "true"
  podMetricsEndpoints:
    - port: toktach-admin
      interval: 15s
      # Of two rules for one label, the later wins where the pod has its source.
      relabelings:
        - {targetLabel: job, replacement: toktach}
        - {targetLabel: pool, replacement: default}
        - targetLabel: pool
          sourceLabels: [__meta_kubernetes_pod_label_toktach_pool]
          regex: (.+)
        - targetLabel: revision
          sourceLabels: [__meta_kubernetes_pod_label_controller_revision_hash]
          regex: (.+)
        - targetLabel: revision
          sourceLabels: [__meta_kubernetes_pod_label_pod_template_hash]
          regex: (.+)
        - targetLabel: revision
          sourceLabels: [__meta_kubernetes_pod_label_toktach_revision]
          regex: (.+)
