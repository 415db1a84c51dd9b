# Every setting of rocwatch; docs/configuration.md explains them.
# Only `models`, and each model's `name`, `source` and `baseline`, are required.
# Values are the defaults unless they are marked as examples.
# ${NAME} reads the environment and ${file:PATH} a file. Relative paths start at this file.

store: sqlite:///rocwatch.db        # or postgresql://user:${PASSWORD}@host/db
listen: 127.0.0.1:9877              # /metrics, /healthz, /readyz and the pages
timezone: UTC                       # of day boundaries and the schedule
schedule:
  at: "06:00"
  # every: 15m                      # instead of `at`; durations are 30s, 15m, 6h, 7d

# Examples:
# external_url: https://rocwatch.example.com    # the base of links in messages
# token: ${PAGES_TOKEN}                         # required by the pages and /metrics
# heartbeat: ${HEARTBEAT_URL}                   # called after each successful run

metrics:
  max_segments: 500                 # exported per model
  curve_segments: 5                 # the worst segments whose curves are exported

retention:                          # examples; nothing is deleted by default
  # curves: 180d
  # results: 730d

include: []                         # more files with models and notify, such as [teams/*.yaml]
defaults: {}                        # merged into every model

models:
  - name: fraud                     # example
    tags: {team: payments}          # example; a channel with tags gets only such models
    source:
      url: ${WAREHOUSE_URL}         # any SQLAlchemy URL
      table: ml.predictions         # example; or a path or glob on DuckDB; or `query`
      naive_timezone: UTC           # the time zone of naive timestamps
      time_format: auto             # detected; or a format or pattern such as "%m/%d/%Y"
      delay: 0d                     # wait this long after a day's end for its rows
      # round_scores: 4             # example: aggregate in the database at this many decimals
      connect_timeout: 10s
      query_timeout: 30m
      max_rows_per_day: 50000000
    columns:
      time: ts
      score: score
      label: label
      # Examples:
      # id: prediction_id           # rows of one day that repeat it count once
      # version: model_version      # each version has its own results, baseline and alerts
      # threshold: cutoff           # the cut-off that each row was decided by
      # label_time: chargeback_at   # when the label became known
      # weight: w                   # sampling weights
      # entity: user_id             # rows that share it are not independent
      # challengers: [score_b]      # other models' scores for the same rows
    positive_label: 1
    negative_label: 0
    higher_is_positive: true
    segments:                       # example; overall is always included
      - country
      - [country, device]
      - {column: amount, bins: [10, 50, 200]}
    features: [amount, merchant]    # example: watched for drift, and searched for causes
    max_segments: 20000
    baseline:                       # example, inclusive; or `first: 14d`, `table` or `query`
      start: 2026-01-01
      end: 2026-01-28
    labels:
      delay: 0d                     # wait this long after a day's end for its labels
      revisit: 7d                   # then recompute it for this long as labels arrive
      # pending_values: [pending]   # example: labels that mean "not labelled yet"
    fpr_targets: [0.01, 0.05, 0.1]
    partial_auc_fpr: 0.05
    tpr_change_range: [0, 0.1]      # the FPR range of the mean change in TPR
    # threshold: 0.5                # example: the deployed decision threshold
    # blend_at_fpr: 0.05            # example: adds a blend of all scores as a challenger
    alerts:
      alpha: 0.01
      min_class_count: 10           # rows of each class that an alert needs
      min_drop: 0.01                # the smallest critical drop in AUC
      min_rate_change: 0.2          # the smallest critical relative change in TPR or FPR
      direction: drop               # or both
      floors:                       # examples: absolute minimums of AUC or TPR
        - {auc: 0.75}
        - {tpr: 0.4, fpr: 0.05, segment: {country: DE}}
      disable: []                   # kinds, such as feature_drift
      overrides:                    # example: other limits for one segment
        - {segment: {country: BR}, min_drop: 0.05}

  # An example of a multi-class model, read through a join and compared with its holdout set.
  - name: pets
    timezone: Europe/Berlin
    source:
      url: ${WAREHOUSE_URL}
      query: |
        SELECT p.ts, p.p_cat, p.p_dog, p.p_fox, l.label
        FROM predictions p LEFT JOIN labels l USING (id)
        WHERE p.ts >= :start AND p.ts < :end
    columns:
      classes: {cat: p_cat, dog: p_dog, fox: p_fox}
    baseline:
      table: holdout

notify:                             # examples; each has one of apprise, alertmanager and webhook
  - name: chat
    apprise: ${SLACK_URL}
    min_severity: warning           # critical by default for a pager, such as PagerDuty
    digest: 7d                      # at most one message with warnings per interval
    timeout: 10s
  - name: pager
    alertmanager: http://localhost:9093
    min_severity: critical
    models: [fraud]                 # all by default
  - name: hook
    webhook: http://localhost:8080/drift
    # secret: ${HOOK_SECRET}        # signs the body
