# Prometheus alert rules for weirlog. They expect one cluster, scraped by a job named weirlog.
# A critical alert means that clients are failing, or are about to.
groups:
  - name: weirlog
    rules:
      - alert: WeirlogDown
        expr: up{job="weirlog"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          fix: Read journalctl -u weirlog there.

      - alert: WeirlogNotReady
        expr: weirlog_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs and does not serve"
          fix: It is recovering, or cannot reach a majority of the voters. Its log says which.

      # Every broker reports the whole cluster's count, and one alert is enough.
      - alert: WeirlogPartitionsOffline
        expr: max by (job) (weirlog_partitions_offline) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader"
          fix: Start the brokers that weirlog cluster describe shows as down.

      # Summed, so that the wait does not begin again when a leader moves.
      - alert: WeirlogTooFewInSync
        expr: sum by (job) (weirlog_partitions_under_min_isr) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse acks=all"
          fix: Start the brokers that weirlog cluster describe shows as down.

      - alert: WeirlogUnderReplicated
        expr: sum by (job) (weirlog_partitions_under_replicated) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync"
          fix: Find its broker with weirlog cluster describe, and restart no other meanwhile.

      - alert: WeirlogBrokerFenced
        expr: max by (job) (weirlog_brokers_fenced) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers are out of the cluster"
          fix: Start them, or drain and remove those that are gone for good.

      - alert: WeirlogReplicasDamaged
        expr: weirlog_partitions_damaged > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged replicas"
          fix: Check the drive. They are copied again if another replica is in sync.

      - alert: WeirlogDiskFull
        expr: weirlog_disk_free_bytes < ignoring (dir) group_left () weirlog_disk_reserve_bytes
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses produce, because {{ $labels.dir }} is full"
          fix: Lower a topic's retention, or grow the file system. Delete no file by hand.

      # Retention frees space in steps, so a trend counts only once the disk is over half full.
      - alert: WeirlogDiskFilling
        expr: |
          weirlog_disk_free_bytes / weirlog_disk_total_bytes < 0.1
          or (
            weirlog_disk_free_bytes / weirlog_disk_total_bytes < 0.5
            and predict_linear(weirlog_disk_free_bytes[1h], 6 * 3600) < 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is 90% full, or fills within six hours"
          fix: Lower a topic's retention, or add a broker and rebalance.

      - alert: WeirlogSlowSyncs
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(weirlog_sync_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes over 100 ms"
          fix: Run weirlog doctor there, and look for other users of the drive.

      - alert: WeirlogShardBusy
        expr: rate(weirlog_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has no CPU to spare"
          fix: Give busy topics more partitions, or have clients send larger batches.

      # Connections are capped at half of the limit, unless max.connections says otherwise.
      - alert: WeirlogManyConnections
        expr: sum without (shard) (weirlog_shard_connections) > 0.4 * process_max_fds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of connections"
          fix: Look for a client that leaks them, or raise LimitNOFILE.

      # The maximum, so that the history carries on when the group's coordinator moves.
      - alert: WeirlogGroupFallingBehind
        expr: |
          max by (job, group, topic) (weirlog_group_lag_records) > 10000
          and max by (job, group, topic) (weirlog_group_lag_records)
            > max by (job, group, topic) (weirlog_group_lag_records offset 15m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} falls behind on {{ $labels.topic }}"
          fix: See its members with weirlog group describe, or delete it if it is no longer used.

      - alert: WeirlogTransactionHangs
        # Five minutes more than the default of transaction.max.timeout.ms.
        expr: weirlog_oldest_open_transaction_seconds > 1200
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction on {{ $labels.instance }} has outlived every timeout, and holds committed readers back"
          fix: Find it with kafka-transactions find-hanging, as docs/transactions.md describes.

      - alert: WeirlogCertificateExpiring
        expr: min by (job, instance) (weirlog_tls_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.instance }} has less than 14 days left"
          fix: Replace its file. No restart is needed.

      - alert: WeirlogLoginsFailing
        expr: rate(weirlog_authentication_failures_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Logins keep failing on {{ $labels.instance }}"
          fix: Find the client in the broker's log.

      - alert: WeirlogRequestsDenied
        expr: rate(weirlog_authorization_denials_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "ACLs keep denying requests on {{ $labels.instance }}"
          fix: Hold the client's needs against weirlog acl list.
