# What every engine's pod gets. The patch's target decides where it applies, not this name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        toktach/scrape: "true"
    spec:
      # For the whole shutdown: the hook below, the engine's exit, the drain and the last scrape.
      terminationGracePeriodSeconds: 360
      initContainers:
        - name: toktach
          # Build it, push it to your registry, and name it under `images:` in your kustomization.
          image: toktach:0.1.0
          # A native sidecar: it starts before the engine, and is stopped after it.
          restartPolicy: Always
          env:
            - {name: TOKTACH_UPSTREAM, value: "http://127.0.0.1:8652"}
            - {name: TOKTACH_ADMIN_LISTEN, value: "0.0.0.0:8651"}
            - {name: TOKTACH_CONFIG, value: /etc/toktach/toktach.toml}
            - {name: TOKTACH_LOG_FORMAT, value: json}
            # Longer than the PodMonitor's interval, so that the last requests are scraped.
            - {name: TOKTACH_LINGER, value: 20s}
          # The serving port stays declared on the engine's container. A pod has one network, so
          # it leads to toktach all the same, and Services and probes that name it need no change.
          ports:
            - {name: toktach-admin, containerPort: 8651}
          startupProbe:
            httpGet: {path: /readyz, port: toktach-admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: toktach-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          # Patient, because a restart cuts every open stream.
          livenessProbe:
            httpGet: {path: /healthz, port: toktach-admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: throttling would delay tokens, and be measured as a slow engine.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: toktach, mountPath: /etc/toktach, readOnly: true}
      containers:
        - name: toktach-engine
          lifecycle:
            # The engine gets its SIGTERM before toktach does, and may drop its streams on it. So
            # wait for routers to forget the pod, and then until no connection is established
            # (state 01) to 127.0.0.1:8652. toktach closes its idle ones within seconds.
            preStop:
              $patch: replace
              exec:
                command:
                  - /bin/sh
                  - -c
                  - sleep 10; while grep -q ' 0100007F:21CC 01 ' /proc/net/tcp; do sleep 1; done
      volumes:
        - name: toktach
          configMap: {name: toktach}
