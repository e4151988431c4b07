# promtool test rules packaging/alerts.test.yml
#
# A series has a value for each minute. Each test has a broker, or a time, for which the alert must
# stay quiet.
rule_files: [alerts.yml]

tests:
  - name: a restart is quiet, and a broker that stays away is not
    interval: 1m
    input_series:
      - {series: 'up{job="weirlog", instance="a"}', values: 1 0 1x10}
      - {series: 'up{job="weirlog", instance="b"}', values: 1 1 0x10}
      - {series: 'up{job="other", instance="c"}', values: 0x12}
      - {series: 'weirlog_ready{instance="a"}', values: 0x3 1x8}
      - {series: 'weirlog_ready{instance="d"}', values: 0x12}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: sum by (instance) (ALERTS{alertname="WeirlogDown", alertstate="firing"})
        exp_samples: [{labels: '{instance="b"}', value: 1}]
      - eval_time: 6m
        expr: sum by (instance) (ALERTS{alertname="WeirlogNotReady", alertstate="firing"})
        exp_samples: [{labels: '{instance="d"}', value: 1}]

  - name: trouble in the cluster gives one alert of each kind, even as leaders move
    interval: 1m
    input_series:
      - {series: 'weirlog_partitions_offline{job="weirlog", instance="a"}', values: 2x12}
      - {series: 'weirlog_partitions_offline{job="weirlog", instance="b"}', values: 2x12}
      - {series: 'weirlog_brokers_fenced{job="weirlog", instance="a"}', values: 1x12}
      - {series: 'weirlog_brokers_fenced{job="weirlog", instance="b"}', values: 1x12}
      - {series: 'weirlog_partitions_under_replicated{job="weirlog", instance="a"}', values: 3x5 0x6}
      - {series: 'weirlog_partitions_under_replicated{job="weirlog", instance="b"}', values: 0x5 3x6}
      - {series: 'weirlog_partitions_under_min_isr{job="weirlog", instance="a"}', values: 0x5 1x6}
      - {series: 'weirlog_partitions_damaged{job="weirlog", instance="a"}', values: 0x5 1x6}
    alert_rule_test:
      - eval_time: 2m
        alertname: WeirlogPartitionsOffline
        exp_alerts:
          - exp_labels: {job: weirlog, severity: critical}
            exp_annotations:
              summary: 2 partitions have no leader
              fix: Start the brokers that weirlog cluster describe shows as down.
    promql_expr_test:
      - eval_time: 5m
        expr: sum by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="WeirlogPartitionsOffline"}', value: 1}]
      - eval_time: 11m
        expr: sum by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="WeirlogPartitionsOffline"}', value: 1}
          - {labels: '{alertname="WeirlogBrokerFenced"}', value: 1}
          - {labels: '{alertname="WeirlogUnderReplicated"}', value: 1}
          - {labels: '{alertname="WeirlogTooFewInSync"}', value: 1}
          - {labels: '{alertname="WeirlogReplicasDamaged"}', value: 1}

  - name: each drive is judged by itself
    interval: 1m
    input_series:
      - {series: 'weirlog_disk_reserve_bytes{instance="a"}', values: 10x60}
      - {series: 'weirlog_disk_free_bytes{instance="a", dir="/full"}', values: 9x60}
      - {series: 'weirlog_disk_free_bytes{instance="a", dir="/filling"}', values: 450-2x60}
      - {series: 'weirlog_disk_free_bytes{instance="a", dir="/steady"}', values: 200x60}
      - {series: 'weirlog_disk_free_bytes{instance="a", dir="/new"}', values: 1000-5x60}
      - {series: 'weirlog_disk_total_bytes{instance="a", dir="/full"}', values: 1000x60}
      - {series: 'weirlog_disk_total_bytes{instance="a", dir="/filling"}', values: 1000x60}
      - {series: 'weirlog_disk_total_bytes{instance="a", dir="/steady"}', values: 1000x60}
      - {series: 'weirlog_disk_total_bytes{instance="a", dir="/new"}', values: 1000x60}
    promql_expr_test:
      - eval_time: 60m
        expr: sum by (alertname, dir) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="WeirlogDiskFull", dir="/full"}', value: 1}
          - {labels: '{alertname="WeirlogDiskFilling", dir="/full"}', value: 1}
          - {labels: '{alertname="WeirlogDiskFilling", dir="/filling"}', value: 1}

  - name: only the strained broker is named
    interval: 1m
    input_series:
      - {series: 'weirlog_sync_duration_seconds_bucket{instance="a", le="0.01"}', values: 0+95x30}
      - {series: 'weirlog_sync_duration_seconds_bucket{instance="a", le="1"}', values: 0+100x30}
      - {series: 'weirlog_sync_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x30}
      - {series: 'weirlog_sync_duration_seconds_bucket{instance="b", le="0.01"}', values: 0+999x30}
      - {series: 'weirlog_sync_duration_seconds_bucket{instance="b", le="1"}', values: 0+1000x30}
      - {series: 'weirlog_sync_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x30}
      - {series: 'weirlog_shard_cpu_seconds_total{instance="a", shard="0"}', values: 0+58x30}
      - {series: 'weirlog_shard_cpu_seconds_total{instance="b", shard="0"}', values: 0+40x30}
      - {series: 'weirlog_shard_connections{instance="a", shard="0"}', values: 250x30}
      - {series: 'weirlog_shard_connections{instance="a", shard="1"}', values: 250x30}
      - {series: 'weirlog_shard_connections{instance="b", shard="0"}', values: 250x30}
      - {series: 'process_max_fds{instance="a"}', values: 1024x30}
      - {series: 'process_max_fds{instance="b"}', values: 1024x30}
    promql_expr_test:
      - eval_time: 30m
        expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="WeirlogSlowSyncs", instance="a"}', value: 1}
          - {labels: '{alertname="WeirlogShardBusy", instance="a"}', value: 1}
          - {labels: '{alertname="WeirlogManyConnections", instance="a"}', value: 1}

  - name: a lag counts when it is large and grows, whichever broker reports it
    interval: 1m
    input_series:
      - {series: 'weirlog_group_lag_records{instance="a", group="losing", topic="t"}', values: 20000+100x24 stale}
      - {series: 'weirlog_group_lag_records{instance="b", group="losing", topic="t"}', values: _x25 22500+100x15}
      - {series: 'weirlog_group_lag_records{instance="a", group="gaining", topic="t"}', values: 90000-100x40}
      - {series: 'weirlog_group_lag_records{instance="a", group="small", topic="t"}', values: 0+10x40}
    promql_expr_test:
      - eval_time: 32m
        expr: sum by (alertname, group) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="WeirlogGroupFallingBehind", group="losing"}', value: 1}]

  - name: a transaction hangs only once it has outlived the longest timeout
    interval: 1m
    input_series:
      - {series: 'weirlog_oldest_open_transaction_seconds{instance="a"}', values: 0+60x25}
      - {series: 'weirlog_oldest_open_transaction_seconds{instance="b"}', values: 0x9 0+60x15}
    promql_expr_test:
      - eval_time: 25m
        expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="WeirlogTransactionHangs", instance="a"}', value: 1}]

  - name: a certificate's last fortnight and steady refusals count, and one mistyped password does not
    interval: 1m
    input_series:
      - {series: 'weirlog_tls_certificate_expiry_timestamp_seconds{instance="a", listener="X"}', values: 1200000x20}
      - {series: 'weirlog_tls_certificate_expiry_timestamp_seconds{instance="a", listener="Y"}', values: 1200000x20}
      - {series: 'weirlog_tls_certificate_expiry_timestamp_seconds{instance="b", listener="X"}', values: 1300000x20}
      - {series: 'weirlog_authentication_failures_total{instance="a"}', values: 0+30x20}
      - {series: 'weirlog_authentication_failures_total{instance="b"}', values: 0x5 3x14}
      - {series: 'weirlog_authorization_denials_total{instance="a"}', values: 0+30x20}
      - {series: 'weirlog_authorization_denials_total{instance="b"}', values: 7x20}
    promql_expr_test:
      - eval_time: 20m
        expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="WeirlogCertificateExpiring", instance="a"}', value: 1}
          - {labels: '{alertname="WeirlogLoginsFailing", instance="a"}', value: 1}
          - {labels: '{alertname="WeirlogRequestsDenied", instance="a"}', value: 1}
