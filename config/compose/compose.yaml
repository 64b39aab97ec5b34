# toktach, Prometheus, Alertmanager and Grafana (http://localhost:3000), on loopback only.
#
#   docker compose -f config/compose/compose.yaml up --build
#
# That runs the demo. For a real engine, set TOKTACH_UPSTREAM=http://host.docker.internal:11434
# and send its clients to http://localhost:8650.
name: toktach

services:
  toktach:
    build: ../..
    # "demo", or "--upstream=URL" once the variable is set.
    command: ["${TOKTACH_UPSTREAM:+--upstream=}${TOKTACH_UPSTREAM:-demo}"]
    environment:
      # Each is passed on only if you set it.
      - TOKTACH_ENGINE
      - TOKTACH_GPUS
      - TOKTACH_HARDWARE
      - TOKTACH_HOST_HEADER
      - TOKTACH_PRECISION
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:8650:8650", "127.0.0.1:8651:8651"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than the drain timeout; Docker's own 10 s would cut open streams.
    stop_grace_period: 330s
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
    volumes:
      - ../prometheus:/etc/prometheus:ro
      # The regression baseline lives here.
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  alertmanager:
    image: docker.io/prom/alertmanager:v0.28.1
    volumes:
      - ../alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    environment:
      # Looking needs no login. To edit, sign in as admin with Grafana's default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
    volumes:
      - ../grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  alertmanager:
  grafana:
  prometheus:
