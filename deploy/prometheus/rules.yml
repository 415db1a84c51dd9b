# Replicas serve the same gauges, so each rule drops the labels that distinguish them.
groups:
  # Leave this group out if rocwatch posts to Alertmanager itself, or each alert arrives twice.
  - name: rocwatch-models
    rules:
      # Looking back five minutes keeps a restart of the daemon from resolving an alert.
      - alert: RocwatchDrift
        expr: |
          max without (instance, pod) (
            last_over_time(rocwatch_alert_firing{kind=~"auc|partial_auc|threshold"}[5m])
          )
          unless max without (instance, pod) (last_over_time(rocwatch_alert_silenced[5m]))
        annotations:
          # Versions and segment values come from the data, and must not become mentions in a chat.
          summary: >-
            {{ $labels.model }}{{ with $labels.model_version }}
            version {{ . | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}{{ end }} has degraded in
            {{ $labels.segment | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}
            {{- with $labels.class }}, class {{ . }}{{ end }} ({{ $labels.kind }}).
          runbook: docs/runbooks.md#rocwatchdrift

      - alert: RocwatchSliceDrop
        expr: |
          max without (instance, pod) (
            last_over_time(rocwatch_alert_firing{kind="slice"}[5m])
          )
          unless max without (instance, pod) (last_over_time(rocwatch_alert_silenced[5m]))
        annotations:
          summary: >-
            {{ $labels.model }}{{ with $labels.model_version }}
            version {{ . | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}{{ end }}
            has degraded in a slice of its rows.
          runbook: docs/runbooks.md#rocwatchslicedrop

      - alert: RocwatchDataDrift
        expr: |
          max without (instance, pod) (
            last_over_time(rocwatch_alert_firing{kind=~"volume|score_drift|feature_drift"}[5m])
          )
          unless max without (instance, pod) (last_over_time(rocwatch_alert_silenced[5m]))
        annotations:
          summary: >-
            The data of {{ $labels.model }}{{ with $labels.model_version }}
            version {{ . | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}{{ end }} has changed in
            {{ $labels.segment | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}
            {{- with $labels.class }}, class {{ . }}{{ end }}
            ({{ $labels.kind }}{{ with $labels.feature }}: {{ . }}{{ end }}).
          runbook: docs/runbooks.md#rocwatchdatadrift

      - alert: RocwatchBadData
        expr: |
          max without (instance, pod) (
            last_over_time(rocwatch_alert_firing{kind=~"no_data|labels|invalid_rows"}[5m])
          )
          unless max without (instance, pod) (last_over_time(rocwatch_alert_silenced[5m]))
        annotations:
          summary: >-
            The predictions of {{ $labels.model }}{{ with $labels.model_version }}
            version {{ . | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}{{ end }}
            have a problem: {{ $labels.kind }}.
          runbook: docs/runbooks.md#rocwatchbaddata

      - alert: RocwatchStaleBaseline
        expr: |
          max without (instance, pod) (
            last_over_time(rocwatch_alert_firing{kind="stale_baseline"}[5m])
          )
          unless max without (instance, pod) (last_over_time(rocwatch_alert_silenced[5m]))
        annotations:
          summary: >-
            {{ $labels.model }}{{ with $labels.model_version }}
            version {{ . | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}{{ end }}
            stays above its baseline, so a drop could go unnoticed.
          runbook: docs/runbooks.md#rocwatchstalebaseline

      - alert: RocwatchWorseBaseline
        expr: |
          max without (instance, pod) (
            last_over_time(rocwatch_alert_firing{kind="worse_baseline"}[5m])
          )
          unless max without (instance, pod) (last_over_time(rocwatch_alert_silenced[5m]))
        annotations:
          summary: >-
            The new baseline of {{ $labels.model }}{{ with $labels.model_version }}
            version {{ . | reReplaceAll "<" "%3C" | reReplaceAll "@" "%40" }}{{ end }}
            is clearly worse than the one before.
          runbook: docs/runbooks.md#rocwatchworsebaseline

  - name: rocwatch-service
    rules:
      - alert: RocwatchDown
        expr: |
          max without (instance, pod) (up{job=~".*rocwatch.*"}) == 0
          or on () absent(rocwatch_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No rocwatch daemon answers, so no model is being monitored.
          runbook: docs/runbooks.md#rocwatchdown

      # Also fires for a model that has never had a successful run. A failing source has its own rule.
      - alert: RocwatchStale
        expr: |
          max without (instance, pod) (rocwatch_run_interval_seconds)
          unless max without (instance, pod) (
            time() - rocwatch_last_success_timestamp_seconds < rocwatch_run_interval_seconds + 3600
            or rocwatch_source_up == 0
          )
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The scheduled run of {{ $labels.model }} is overdue."
          runbook: docs/runbooks.md#rocwatchstale

      - alert: RocwatchSourceFailing
        expr: max without (instance, pod) (rocwatch_source_up) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The predictions of {{ $labels.model }} cannot be read."
          runbook: docs/runbooks.md#rocwatchsourcefailing

      - alert: RocwatchStoreDown
        expr: max without (instance, pod) (rocwatch_store_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: rocwatch cannot read its store, so its gauges are stale and nothing is evaluated.
          runbook: docs/runbooks.md#rocwatchstoredown

      # A message is stuck, or has failed permanently, or attempts keep failing.
      - alert: RocwatchDeliveryFailing
        expr: |
          max without (instance, pod) (rocwatch_outbox_oldest_pending_seconds) > 900
          or max without (instance, pod, state) (
            delta(rocwatch_outbox_messages{state="failed"}[1h])
          ) > 0
          or sum without (instance, pod) (increase(rocwatch_delivery_failures_total[15m])) > 10
        labels: {severity: critical}
        annotations:
          summary: "Messages are not reaching the channel {{ $labels.channel }}."
          runbook: docs/runbooks.md#rocwatchdeliveryfailing

      - alert: RocwatchSettingsRejected
        expr: min without (instance, pod) (rocwatch_settings_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: rocwatch could not reload its settings, and still runs on the old ones.
          runbook: docs/runbooks.md#rocwatchsettingsrejected
