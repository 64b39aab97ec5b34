apiVersion: v1
kind: ConfigMap
metadata:
  name: toktach
data:
  toktach.toml: |
    hardware = "NVIDIA L4"
    precision = "bf16"
    gpus = 1

    slo_output_speed = 20
    slo_ttft = "1s"
