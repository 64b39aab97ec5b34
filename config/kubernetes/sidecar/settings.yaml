# Patch this from your kustomization, as ../example does. Running sidecars reload the file, so the
# name carries no hash: that would restart every GPU pod instead.
apiVersion: v1
kind: ConfigMap
metadata:
  name: toktach
data:
  toktach.toml: |
    measure = true
