# The server on a CPU, with Prometheus and Grafana. See docs/deploying.md.
x-key: &key
  FEWSTEP_API_KEY: ${FEWSTEP_API_KEY:?set FEWSTEP_API_KEY to the key that callers will send}

services:
  fewstep:
    build:
      context: ..
      args:
        DEVICE: cpu
    environment: *key
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["cache:/cache"]
    stop_grace_period: 40s # longer than shutdown_timeout
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    environment: *key
    # Prometheus reads the key from a file. One mounted from the host would have to be readable by all.
    entrypoint: [sh, -c, 'printf %s "$$FEWSTEP_API_KEY" > /tmp/fewstep-key && exec "$$@"', sh]
    command: [prometheus, --config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    tmpfs: [/tmp]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD to a password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/fewstep.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
    restart: unless-stopped

volumes:
  cache:
  metrics:
