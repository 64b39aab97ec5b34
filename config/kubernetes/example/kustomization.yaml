# vLLM with toktach, scraping, rules and dashboards: kubectl apply -k config/kubernetes/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: llm

resources:
  - namespace.yaml
  - vllm.yaml
  - ../monitoring

components:
  - ../sidecar

patches:
  - path: settings.yaml

images:
  # The image that you built and pushed.
  - {name: toktach, newName: registry.example.com/toktach}

labels:
  # The name of your kube-prometheus-stack release.
  - pairs:
      release: kube-prometheus-stack
