# Alerts on table maintenance and on the gateway. Scrape the admin listener under the job name "bergway".
groups:
  - name: bergway
    rules:
      - alert: IcebergTooManySnapshots
        expr: max by (warehouse, table) (iceberg_snapshot_count) > 100
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The table keeps over 100 snapshots. Expire the old ones."}
      - alert: IcebergMetadataTooLarge
        expr: max by (warehouse, table) (iceberg_metadata_size_mb) > 10 * 1024
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The table has over 10 GB of metadata. Expire snapshots and rewrite manifests."}
      - alert: IcebergTooManyFilesInPartition
        expr: max by (warehouse, table) (iceberg_partition_max_file_count) > 1000
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A partition has over 1,000 data files. Compact it."}
      - alert: BergwayDown
        expr: up{job="bergway"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot reach a gateway."}
      - alert: BergwayAuditLogUnwritable
        expr: bergway_audit_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The audit log cannot be written, so every request gets 503."}
      - alert: BergwayServerErrors
        expr: sum by (warehouse) (rate(bergway_requests_total{status=~"5.."}[5m])) / sum by (warehouse) (rate(bergway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of a warehouse's requests fail."}
      - alert: BergwayCommitOutcomeUnknown
        expr: sum by (warehouse) (increase(bergway_requests_total{operation=~"updateTable|commitTransaction|replaceView",status="500"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A commit may or may not have been applied. The audit log names its table."}
      - alert: BergwayReloadFailed
        expr: bergway_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The configuration was refused, so an older policy is in force."}
      - alert: BergwayRedisFailing
        expr: rate(bergway_cache_events_total{event=~"redis_error|bypass"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Redis fails, so loads go to the upstreams."}
      - alert: BergwayAuditSinkFailing
        expr: rate(bergway_audit_sink_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "An audit sink takes no records. They wait in the log."}
      - alert: BergwayRewritesFailing
        expr: rate(bergway_rewrites_total{result="error"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Files of masked tables cannot be written. The gateway's log says why."}
