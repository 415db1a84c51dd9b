# For `promtool test rules`. A check without exp_alerts expects no alert.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m
tests:
  - name: two replicas give one alert, which survives a restart and resolves when rocwatch closes it
    interval: 1m
    input_series:
      - series: rocwatch_alert_firing{instance="a",model="m",segment="to=<@all>",class="cat",kind="auc",severity="critical"}
        values: 1x5 stale _ _ 1x5 stale
      - series: rocwatch_alert_firing{instance="b",pod="b",model="m",segment="to=<@all>",class="cat",kind="auc",severity="critical"}
        values: 1x5 stale
    alert_rule_test:
      - eval_time: 2m
        alertname: RocwatchDrift
        exp_alerts: &drift
          - exp_labels: {model: m, segment: "to=<@all>", class: cat, kind: auc, severity: critical}
            exp_annotations:
              summary: m has degraded in to=%3C%40all>, class cat (auc).
              runbook: docs/runbooks.md#rocwatchdrift
      - {eval_time: 8m, alertname: RocwatchDrift, exp_alerts: *drift}
      - {eval_time: 20m, alertname: RocwatchDrift}
      - {eval_time: 2m, alertname: RocwatchBadData}

  - name: a stale baseline has its own rule, which a silence suppresses
    interval: 1m
    input_series:
      - series: rocwatch_alert_firing{model="m",segment="overall",kind="stale_baseline",severity="warning"}
        values: 1x20
      - series: rocwatch_alert_silenced{model="m",segment="overall",kind="stale_baseline",severity="warning"}
        values: 1x5 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: RocwatchStaleBaseline}
      - {eval_time: 15m, alertname: RocwatchDrift}
      - eval_time: 15m
        alertname: RocwatchStaleBaseline
        exp_alerts:
          - exp_labels: {model: m, segment: overall, kind: stale_baseline, severity: warning}
            exp_annotations:
              summary: m stays above its baseline, so a drop could go unnoticed.
              runbook: docs/runbooks.md#rocwatchstalebaseline

  - name: drift, slices and a worse baseline have their own rules, which name version and feature
    interval: 1m
    input_series:
      - series: rocwatch_alert_firing{model="m",segment="c=BR",kind="feature_drift",feature="amount",severity="critical"}
        values: 1x5 stale
      - series: rocwatch_alert_firing{model="m",segment="c=BR",kind="feature_drift",feature="age",severity="critical"}
        values: 1x5 stale
      - series: rocwatch_alert_silenced{model="m",segment="c=BR",kind="feature_drift",feature="age",severity="critical"}
        values: 1x5 stale
      - series: rocwatch_alert_firing{model="m",segment="overall",kind="volume",severity="warning"}
        values: 1x5 stale
      - series: rocwatch_alert_firing{model="m",model_version="<@v2>",segment="overall",kind="score_drift",severity="warning"}
        values: 1x5 stale
      - series: rocwatch_alert_firing{model="m",model_version="v2",segment="overall",kind="slice",severity="warning"}
        values: 1x5 stale
      - series: rocwatch_alert_firing{model="m",segment="overall",kind="worse_baseline",severity="warning"}
        values: 1x5 stale
    alert_rule_test:
      - eval_time: 2m
        alertname: RocwatchDataDrift
        exp_alerts:
          - exp_labels: {model: m, segment: c=BR, kind: feature_drift, feature: amount, severity: critical}
            exp_annotations:
              summary: "The data of m has changed in c=BR (feature_drift: amount)."
              runbook: docs/runbooks.md#rocwatchdatadrift
          - exp_labels: {model: m, segment: overall, kind: volume, severity: warning}
            exp_annotations:
              summary: The data of m has changed in overall (volume).
              runbook: docs/runbooks.md#rocwatchdatadrift
          - exp_labels: {model: m, model_version: "<@v2>", segment: overall, kind: score_drift, severity: warning}
            exp_annotations:
              summary: The data of m version %3C%40v2> has changed in overall (score_drift).
              runbook: docs/runbooks.md#rocwatchdatadrift
      - eval_time: 2m
        alertname: RocwatchSliceDrop
        exp_alerts:
          - exp_labels: {model: m, model_version: v2, segment: overall, kind: slice, severity: warning}
            exp_annotations:
              summary: m version v2 has degraded in a slice of its rows.
              runbook: docs/runbooks.md#rocwatchslicedrop
      - eval_time: 2m
        alertname: RocwatchWorseBaseline
        exp_alerts:
          - exp_labels: {model: m, segment: overall, kind: worse_baseline, severity: warning}
            exp_annotations:
              summary: The new baseline of m is clearly worse than the one before.
              runbook: docs/runbooks.md#rocwatchworsebaseline
      - {eval_time: 2m, alertname: RocwatchDrift}
      - {eval_time: 15m, alertname: RocwatchDataDrift}
      - {eval_time: 15m, alertname: RocwatchSliceDrop}
      - {eval_time: 15m, alertname: RocwatchWorseBaseline}

  - name: the series of a stopped version disappear, and only its successor's alert fires
    interval: 5m
    input_series:
      - {series: 'rocwatch_run_interval_seconds{model="m"}', values: 86400x30}
      - {series: 'rocwatch_last_success_timestamp_seconds{model="m"}', values: 0x30}
      - {series: 'rocwatch_latest_day_rows{model="m",model_version="v1"}', values: 4000 0 stale}
      - series: rocwatch_alert_firing{model="m",model_version="v1",segment="overall",kind="auc",severity="critical"}
        values: 1 1 stale
      - series: rocwatch_alert_firing{model="m",model_version="v2",segment="overall",kind="auc",severity="critical"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 2h, alertname: RocwatchStale}
      - {eval_time: 2h, alertname: RocwatchBadData}
      - {eval_time: 2h, alertname: RocwatchDataDrift}
      - eval_time: 2h
        alertname: RocwatchDrift
        exp_alerts:
          - exp_labels: {model: m, model_version: v2, segment: overall, kind: auc, severity: critical}
            exp_annotations:
              summary: m version v2 has degraded in overall (auc).
              runbook: docs/runbooks.md#rocwatchdrift

  - name: a silence suppresses an alert until it expires
    interval: 1m
    input_series:
      - series: rocwatch_alert_firing{model="m",segment="overall",kind="threshold",severity="critical"}
        values: 1x20
      - series: rocwatch_alert_silenced{model="m",segment="overall",kind="threshold",severity="critical"}
        values: 1x5 stale
      - series: rocwatch_alert_firing{model="m",segment="overall",kind="labels",severity="warning"}
        values: 1x20
      - series: rocwatch_alert_silenced{model="m",segment="overall",kind="labels",severity="warning"}
        values: 1x5 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: RocwatchDrift}
      - {eval_time: 3m, alertname: RocwatchBadData}
      - eval_time: 15m
        alertname: RocwatchDrift
        exp_alerts:
          - exp_labels: {model: m, segment: overall, kind: threshold, severity: critical}
            exp_annotations:
              summary: m has degraded in overall (threshold).
              runbook: docs/runbooks.md#rocwatchdrift
      - eval_time: 15m
        alertname: RocwatchBadData
        exp_alerts:
          - exp_labels: {model: m, segment: overall, kind: labels, severity: warning}
            exp_annotations:
              summary: "The predictions of m have a problem: labels."
              runbook: docs/runbooks.md#rocwatchbaddata

  - name: the daemon is down once its last replica is
    interval: 1m
    input_series:
      - {series: 'up{job="rocwatch",instance="a"}', values: 0x30}
      - {series: 'up{job="rocwatch",instance="b"}', values: 1x10 0x20}
      - {series: 'rocwatch_build_info{job="rocwatch",instance="b"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: RocwatchDown}
      - eval_time: 17m
        alertname: RocwatchDown
        exp_alerts:
          - exp_labels: {job: rocwatch, severity: critical}
            exp_annotations: &down
              summary: No rocwatch daemon answers, so no model is being monitored.
              runbook: docs/runbooks.md#rocwatchdown

  - name: the daemon is down when no target is left
    interval: 1m
    input_series:
      - {series: 'rocwatch_build_info{job="other"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: RocwatchDown}
      - eval_time: 17m
        alertname: RocwatchDown
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *down}]

  - name: a daily run is overdue after 26 hours, and a failing source is not also stale
    interval: 5m
    input_series:
      - {series: 'rocwatch_run_interval_seconds{model="m"}', values: 86400x320}
      - {series: 'rocwatch_last_success_timestamp_seconds{model="m"}', values: 0x320}
      - {series: 'rocwatch_source_up{model="m"}', values: 1x320}
      - {series: 'rocwatch_run_interval_seconds{model="broken"}', values: 86400x320}
      - {series: 'rocwatch_source_up{model="broken"}', values: 0x320}
    alert_rule_test:
      - {eval_time: 25h55m, alertname: RocwatchStale}
      - eval_time: 26h5m
        alertname: RocwatchStale
        exp_alerts: &stale
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: The scheduled run of m is overdue.
              runbook: docs/runbooks.md#rocwatchstale

  - name: a model that never ran is overdue after an hour
    interval: 1m
    input_series:
      - {series: 'rocwatch_run_interval_seconds{model="m"}', values: 86400x70}
    alert_rule_test:
      - {eval_time: 55m, alertname: RocwatchStale}
      - {eval_time: 65m, alertname: RocwatchStale, exp_alerts: *stale}

  - name: persistent failures fire and transient ones do not
    interval: 1m
    input_series:
      - {series: 'rocwatch_source_up{model="m"}', values: 0x10 1 0x30}
      - {series: rocwatch_store_up, values: 0x3 1 0x30}
      - {series: 'rocwatch_settings_ok{instance="a"}', values: 0x3 1 0x30}
      - {series: 'rocwatch_settings_ok{instance="b"}', values: 1x35}
    alert_rule_test:
      - {eval_time: 20m, alertname: RocwatchSourceFailing}
      - {eval_time: 8m, alertname: RocwatchStoreDown}
      - {eval_time: 8m, alertname: RocwatchSettingsRejected}
      - eval_time: 30m
        alertname: RocwatchSourceFailing
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: The predictions of m cannot be read.
              runbook: docs/runbooks.md#rocwatchsourcefailing
      - eval_time: 12m
        alertname: RocwatchStoreDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: rocwatch cannot read its store, so its gauges are stale and nothing is evaluated.
              runbook: docs/runbooks.md#rocwatchstoredown
      - eval_time: 12m
        alertname: RocwatchSettingsRejected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: rocwatch could not reload its settings, and still runs on the old ones.
              runbook: docs/runbooks.md#rocwatchsettingsrejected

  - name: a message is stuck, then one fails permanently, then attempts keep failing
    interval: 1m
    input_series:
      - {series: 'rocwatch_outbox_oldest_pending_seconds{channel="c"}', values: 0+60x20 0x200}
      - {series: 'rocwatch_outbox_messages{channel="c",state="failed"}', values: 4x40 5x180}
      - {series: 'rocwatch_delivery_failures_total{channel="c"}', values: 0 2x150 3+1x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: RocwatchDeliveryFailing}
      - eval_time: 18m
        alertname: RocwatchDeliveryFailing
        exp_alerts: &undelivered
          - exp_labels: {channel: c, severity: critical}
            exp_annotations:
              summary: Messages are not reaching the channel c.
              runbook: docs/runbooks.md#rocwatchdeliveryfailing
      - {eval_time: 30m, alertname: RocwatchDeliveryFailing}
      - {eval_time: 50m, alertname: RocwatchDeliveryFailing, exp_alerts: *undelivered}
      - {eval_time: 120m, alertname: RocwatchDeliveryFailing}
      - {eval_time: 180m, alertname: RocwatchDeliveryFailing, exp_alerts: *undelivered}
