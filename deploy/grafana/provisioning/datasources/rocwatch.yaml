# Grafana fills in the variables from its own environment.
apiVersion: 1
datasources:
  - name: rocwatch Prometheus
    uid: rocwatch-prometheus
    type: prometheus
    access: proxy
    url: $ROCWATCH_PROMETHEUS_URL
  # Only the History dashboard needs this one. Delete it if the store is SQLite.
  - name: rocwatch store
    uid: rocwatch-store
    type: grafana-postgresql-datasource
    access: proxy
    url: $ROCWATCH_STORE_HOST
    user: rocwatch_reader
    jsonData:
      database: $ROCWATCH_STORE_DATABASE
      sslmode: $ROCWATCH_STORE_SSLMODE
      postgresVersion: 1500
      maxOpenConns: 10
    secureJsonData:
      password: $ROCWATCH_READER_PASSWORD
