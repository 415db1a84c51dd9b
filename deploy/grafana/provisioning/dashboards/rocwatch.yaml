apiVersion: 1
providers:
  - name: rocwatch
    type: file
    folder: rocwatch
    allowUiUpdates: false
    updateIntervalSeconds: 30
    options:
      path: /var/lib/grafana/dashboards/rocwatch
