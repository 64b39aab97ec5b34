# Scraping, rules and dashboards for kube-prometheus-stack. Apply it once for each cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - podmonitor.yaml
  - prometheusrule.yaml
  - ../../../dashboards

labels:
  # The operator only sees what carries the name of its own Helm release.
  - pairs:
      release: kube-prometheus-stack
