# An ordinary vLLM Deployment. All that it knows of toktach is two labels.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels:
    toktach/engine: vllm
spec:
  replicas: 2
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels:
        app: vllm
        # Pods of one pool share a baseline: give each class of hardware its own.
        toktach/pool: l4
    spec:
      automountServiceAccountToken: false
      # Or the Service below would set VLLM_PORT, which means something else to vLLM.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: docker.io/vllm/vllm-openai:v0.11.0
          args: [--model=Qwen/Qwen2.5-1.5B-Instruct]
          env:
            # The image has no account for this user.
            - {name: HOME, value: /home/vllm}
            - {name: USER, value: vllm}
          ports:
            - {name: http, containerPort: 8000}
          # These pass through toktach, which answers 502 while the engine is down.
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
            # A hung engine never finishes its streams: do not wait the whole grace period for them.
            terminationGracePeriodSeconds: 30
          resources:
            requests: {cpu: "2", memory: 12Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: home
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
