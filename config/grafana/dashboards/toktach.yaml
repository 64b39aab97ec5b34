apiVersion: 1
providers:
  - name: toktach
    type: file
    folder: toktach
    options:
      # Where the repository's dashboards/ is mounted or copied.
      path: /etc/grafana/dashboards
