apiVersion: 1
providers:
  - name: logisched
    type: file
    options:
      path: /etc/grafana/dashboards
