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
            - {name: TOKTACH_LISTEN, value: "0.0.0.0:11434"}
            - {name: TOKTACH_ENGINE, value: ollama}
            # On loopback, Ollama answers 403 to a Host such as a Service's name.
            - {name: TOKTACH_HOST_HEADER, value: upstream}
      containers:
        - name: toktach-engine
          env:
            - {name: OLLAMA_HOST, value: "127.0.0.1:8652", valueFrom: null}
