global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - rules.yml
scrape_configs:
  - job_name: logisched
    static_configs:
      - targets: ["127.0.0.1:9717"]
  - job_name: logisched-controller  # logisched control --port 9718, if you run it
    static_configs:
      - targets: ["127.0.0.1:9718"]
