apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: toktach
          env:
            - {name: TOKTACH_LISTEN, value: "0.0.0.0:8000"}
            - {name: TOKTACH_ENGINE, value: vllm}
