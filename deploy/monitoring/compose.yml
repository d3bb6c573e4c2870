# Prometheus and Grafana on the Linux host that runs `logisched export`:
#   GRAFANA_PASSWORD=... docker compose up -d
# They share the host's network, so that all three can stay on loopback.
name: logisched-monitoring

services:
  prometheus:
    image: prom/prometheus:v2.53.3
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/logisched.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/logisched.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/logisched.json:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
