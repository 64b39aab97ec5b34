# The Compose stack's Prometheus. Elsewhere, copy the scrape job and load rules.yml.
global:
  # Short, so that the graphs move at once. 15s suits a fleet; keep Grafana's timeInterval equal.
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: toktach
    static_configs:
      - targets: ["toktach:8651"]
        labels:
          # Replicas of one pool share a baseline: give each class of hardware its own.
          pool: default
          # Change it with each rollout; canaries are compared by it.
          revision: "1"
