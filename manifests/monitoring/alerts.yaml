# Prometheus alert rules for a hub and its agents. The first two rules expect
# the hub's scrape job to be called controlplane.
groups:
  - name: controlplane-hub
    rules:
      - alert: ControlplaneDown
        expr: up{job="controlplane"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The hub does not answer. Clusters keep their workloads, but nothing changes.
      - alert: ControlplaneNotScraped
        expr: absent(up{job="controlplane"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target for the hub, so no other alert can fire.
      - alert: ControlplaneStorageFull
        expr: controlplane_database_refusing_writes == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The hub stores nothing new. 'controlplane doctor' says what to do.
      - alert: ControlplaneDatabaseNearlyFull
        expr: controlplane_database_used_bytes / controlplane_database_quota_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Delete objects, or restart the hub with a larger --database-quota.
      - alert: ControlplaneDiskLow
        expr: controlplane_disk_free_bytes < controlplane_database_used_bytes + 256 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hub's disk will soon have no room for a snapshot. Free space or enlarge the volume.
      - alert: ControlplaneSnapshotsMissing
        expr: >-
          controlplane_snapshot_interval_seconds > 0
          unless controlplane_snapshot_age_seconds < 2 * controlplane_snapshot_interval_seconds
          or controlplane_snapshot_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The hub has no recent snapshot. 'controlplane doctor' says why.
      - alert: ControlplaneAuthorityExpiring
        expr: controlplane_certificate_expiry_timestamp_seconds{certificate=~"server-ca|client-ca"} - time() < 180 * 86400
        labels: {severity: warning}
        annotations:
          summary: A CA of the hub ends within 180 days. Run 'controlplane certs rotate-ca', or renew your own.
      - alert: ControlplaneCertificateNotRenewed
        expr: >-
          controlplane_certificate_expiry_timestamp_seconds{certificate=~"serving|admin"} - time()
          < (controlplane_certificate_expiry_timestamp_seconds - controlplane_certificate_issue_timestamp_seconds) / 6
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The hub has not renewed a certificate of its own. See its log.
      - alert: ControlplaneRotationUnfinished
        expr: controlplane_ca_rotation_in_progress == 1
        for: 7d
        labels: {severity: warning}
        annotations:
          summary: The old CA still works. 'controlplane certs list' shows who depends on it.
  - name: controlplane-fleet
    rules:
      - alert: ControlplaneClustersDown
        expr: controlplane_clusters{state=~"Offline|Unavailable"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Clusters are out of reach. 'controlplane status' lists them.
      - alert: ControlplaneJoinsWaiting
        expr: controlplane_pending_joins > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Clusters wait for approval. 'controlplane status' lists them.
      - alert: ControlplaneWorksFailing
        expr: controlplane_works{state=~"Failing|Held|Stuck"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Works need attention. 'controlplane status' says why.
      - alert: ControlplaneRolloutStalled
        expr: controlplane_rollouts{state=~"Stalled|Held"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A rollout cannot go on. 'controlplane rollout status' says why.
  - name: controlplane-agent
    rules:
      - alert: ControlplaneAgentDisconnected
        expr: controlplane_agent_hub_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent has lost its hub. Its /readyz says why.
      - alert: ControlplaneAgentCertificateExpiring
        expr: (controlplane_agent_certificate_expiration_timestamp_seconds > 0) - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The agent has not renewed its certificate, and must join again once it ends.
