global:
  scrape_interval: 2s
  evaluation_interval: 2s
rule_files:
  - /etc/prometheus/rules.yml
scrape_configs:
  - job_name: logisched
    static_configs:
      - targets: ["127.0.0.1:EXPORTER_PORT"]
