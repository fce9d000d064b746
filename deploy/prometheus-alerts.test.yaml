# For `promtool test rules`. Each alert is quiet at its limit, and fires beyond it.
rule_files: [prometheus-alerts.yaml]
tests:
  - input_series: [{series: 'iceberg_snapshot_count{warehouse="w",table="t"}', values: 100+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: IcebergTooManySnapshots, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'iceberg_snapshot_count{warehouse="w",table="t"}', values: 101+0x60}]
    interval: 1m
    alert_rule_test:
      - alertname: IcebergTooManySnapshots
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, warehouse: w, table: t}
            exp_annotations: {summary: "The table keeps over 100 snapshots. Expire the old ones."}
  - input_series: [{series: 'iceberg_metadata_size_mb{warehouse="w",table="t"}', values: 10240+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: IcebergMetadataTooLarge, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'iceberg_metadata_size_mb{warehouse="w",table="t"}', values: 10241+0x60}]
    interval: 1m
    alert_rule_test:
      - alertname: IcebergMetadataTooLarge
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, warehouse: w, table: t}
            exp_annotations: {summary: "The table has over 10 GB of metadata. Expire snapshots and rewrite manifests."}
  - input_series: [{series: 'iceberg_partition_max_file_count{warehouse="w",table="t"}', values: 1000+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: IcebergTooManyFilesInPartition, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'iceberg_partition_max_file_count{warehouse="w",table="t"}', values: 1001+0x60}]
    interval: 1m
    alert_rule_test:
      - alertname: IcebergTooManyFilesInPartition
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, warehouse: w, table: t}
            exp_annotations: {summary: "A partition has over 1,000 data files. Compact it."}
  - input_series: [{series: 'up{job="bergway"}', values: 1+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayDown, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'up{job="bergway"}', values: 0+0x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, job: bergway}
            exp_annotations: {summary: "Prometheus cannot reach a gateway."}
  - input_series: [{series: 'bergway_audit_healthy', values: 1+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayAuditLogUnwritable, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_audit_healthy', values: 0+0x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayAuditLogUnwritable
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The audit log cannot be written, so every request gets 503."}
  - input_series: [{series: 'bergway_requests_total{warehouse="w",status="503"}', values: 7+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayServerErrors, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_requests_total{warehouse="w",status="503"}', values: 0+9x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayServerErrors
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, warehouse: w}
            exp_annotations: {summary: "Over 5% of a warehouse's requests fail."}
  - input_series: [{series: 'bergway_requests_total{warehouse="w",operation="updateTable",status="500"}', values: 7+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayCommitOutcomeUnknown, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_requests_total{warehouse="w",operation="updateTable",status="500"}', values: 0+1x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayCommitOutcomeUnknown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, warehouse: w}
            exp_annotations: {summary: "A commit may or may not have been applied. The audit log names its table."}
  - input_series: [{series: 'bergway_config_last_reload_successful', values: 1+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayReloadFailed, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_config_last_reload_successful', values: 0+0x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayReloadFailed
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The configuration was refused, so an older policy is in force."}
  - input_series: [{series: 'bergway_cache_events_total{event="bypass"}', values: 7+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayRedisFailing, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_cache_events_total{event="bypass"}', values: 0+9x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayRedisFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, event: bypass}
            exp_annotations: {summary: "Redis fails, so loads go to the upstreams."}
  - input_series: [{series: 'bergway_audit_sink_failures_total{sink="s"}', values: 7+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayAuditSinkFailing, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_audit_sink_failures_total{sink="s"}', values: 0+2x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayAuditSinkFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, sink: s}
            exp_annotations: {summary: "An audit sink takes no records. They wait in the log."}
  - input_series: [{series: 'bergway_rewrites_total{result="error"}', values: 7+0x60}]
    interval: 1m
    alert_rule_test: [{alertname: BergwayRewritesFailing, eval_time: 45m, exp_alerts: []}]
  - input_series: [{series: 'bergway_rewrites_total{result="error"}', values: 0+2x60}]
    interval: 1m
    alert_rule_test:
      - alertname: BergwayRewritesFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, result: error}
            exp_annotations: {summary: "Files of masked tables cannot be written. The gateway's log says why."}
