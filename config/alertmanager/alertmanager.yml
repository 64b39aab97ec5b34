# Alerts show in Alertmanager's own page. Give the receiver a destination to be told of them.
route:
  receiver: default
  group_by: [alertname, cluster, namespace, job, pool, model]

receivers:
  - name: default
    # webhook_configs:
    #   - url: https://chat.example.com/hooks/alerts
