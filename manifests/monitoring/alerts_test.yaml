# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a healthy hub is silent
    interval: 5m
    input_series:
      - {series: 'up{job="controlplane"}', values: '1+0x2100'}
      - {series: 'controlplane_database_refusing_writes', values: '0+0x2100'}
      - {series: 'controlplane_database_used_bytes', values: '100+0x2100'}
      - {series: 'controlplane_database_quota_bytes', values: '1000+0x2100'}
      - {series: 'controlplane_disk_free_bytes', values: '10000000000+0x2100'}
      - {series: 'controlplane_snapshot_interval_seconds', values: '21600+0x2100'}
      - {series: 'controlplane_snapshot_age_seconds', values: '20000+0x2100'}
      - {series: 'controlplane_snapshot_failing', values: '0+0x2100'}
      - {series: 'controlplane_certificate_expiry_timestamp_seconds{certificate="server-ca"}', values: '300000000+0x2100'}
      - {series: 'controlplane_certificate_expiry_timestamp_seconds{certificate="serving"}', values: '30000000+0x2100'}
      - {series: 'controlplane_certificate_issue_timestamp_seconds{certificate="serving"}', values: '0+0x2100'}
      - {series: 'controlplane_ca_rotation_in_progress', values: '0+0x2100'}
      - {series: 'controlplane_clusters{state="Available"}', values: '5+0x2100'}
      - {series: 'controlplane_clusters{state="Offline"}', values: '0+0x2100'}
      - {series: 'controlplane_pending_joins', values: '0+0x2100'}
      - {series: 'controlplane_works{state="Failing"}', values: '0+0x2100'}
      - {series: 'controlplane_rollouts{state="Stalled"}', values: '0+0x2100'}
      - {series: 'controlplane_agent_hub_connected', values: '1+0x2100'}
      - {series: 'controlplane_agent_certificate_expiration_timestamp_seconds', values: '30000000+0x2100'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 169h
        exp_samples: []
  - name: every fault fires
    interval: 5m
    input_series:
      - {series: 'up{job="controlplane"}', values: '0+0x2100'}
      - {series: 'controlplane_database_refusing_writes', values: '1+0x2100'}
      - {series: 'controlplane_database_used_bytes', values: '900+0x2100'}
      - {series: 'controlplane_database_quota_bytes', values: '1000+0x2100'}
      - {series: 'controlplane_disk_free_bytes', values: '100000000+0x2100'}
      - {series: 'controlplane_snapshot_interval_seconds', values: '21600+0x2100'}
      - {series: 'controlplane_snapshot_age_seconds', values: '50000+0x2100'}
      - {series: 'controlplane_snapshot_failing', values: '0+0x2100'}
      - {series: 'controlplane_certificate_expiry_timestamp_seconds{certificate="server-ca"}', values: '10000000+0x2100'}
      - {series: 'controlplane_certificate_expiry_timestamp_seconds{certificate="serving"}', values: '700000+0x2100'}
      - {series: 'controlplane_certificate_issue_timestamp_seconds{certificate="serving"}', values: '0+0x2100'}
      - {series: 'controlplane_ca_rotation_in_progress', values: '1+0x2100'}
      - {series: 'controlplane_clusters{state="Available"}', values: '5+0x2100'}
      - {series: 'controlplane_clusters{state="Offline"}', values: '2+0x2100'}
      - {series: 'controlplane_pending_joins', values: '1+0x2100'}
      - {series: 'controlplane_works{state="Failing"}', values: '1+0x2100'}
      - {series: 'controlplane_rollouts{state="Stalled"}', values: '1+0x2100'}
      - {series: 'controlplane_agent_hub_connected', values: '0+0x2100'}
      - {series: 'controlplane_agent_certificate_expiration_timestamp_seconds', values: '700000+0x2100'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 169h
        exp_samples:
          - {labels: '{alertname="ControlplaneDown"}', value: 1}
          - {labels: '{alertname="ControlplaneStorageFull"}', value: 1}
          - {labels: '{alertname="ControlplaneDatabaseNearlyFull"}', value: 1}
          - {labels: '{alertname="ControlplaneDiskLow"}', value: 1}
          - {labels: '{alertname="ControlplaneSnapshotsMissing"}', value: 1}
          - {labels: '{alertname="ControlplaneAuthorityExpiring"}', value: 1}
          - {labels: '{alertname="ControlplaneCertificateNotRenewed"}', value: 1}
          - {labels: '{alertname="ControlplaneRotationUnfinished"}', value: 1}
          - {labels: '{alertname="ControlplaneClustersDown"}', value: 1}
          - {labels: '{alertname="ControlplaneJoinsWaiting"}', value: 1}
          - {labels: '{alertname="ControlplaneWorksFailing"}', value: 1}
          - {labels: '{alertname="ControlplaneRolloutStalled"}', value: 1}
          - {labels: '{alertname="ControlplaneAgentDisconnected"}', value: 1}
          - {labels: '{alertname="ControlplaneAgentCertificateExpiring"}', value: 1}
  - name: no target, and no snapshot at all
    interval: 5m
    input_series:
      - {series: 'controlplane_snapshot_interval_seconds', values: '21600+0x2100'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 169h
        exp_samples:
          - {labels: '{alertname="ControlplaneNotScraped"}', value: 1}
          - {labels: '{alertname="ControlplaneSnapshotsMissing"}', value: 1}
