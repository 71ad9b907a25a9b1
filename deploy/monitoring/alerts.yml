# Prometheus alert rules for Apogee. Add this file to rule_files, and name the scrape job "apogee".
groups:
  - name: apogee
    rules:
      - alert: ApogeeNodeDown
        expr: up{job="apogee"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: ApogeeNoMaster
        # A group whose every copy is down has no series, so the last hour's stand in.
        expr: |
          group by (cluster, node_id) (last_over_time(apogee_leader[1h]))
            unless on (cluster, node_id) (apogee_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node_id }} has no master, and takes no sends. Run: apogee cluster status"
      - alert: ApogeeCopyDown
        expr: apogee_replication_peer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The copy of {{ $labels.node_id }} at {{ $labels.peer }} does not answer its master."
      - alert: ApogeeCopyBehind
        expr: apogee_replication_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The copy of {{ $labels.node_id }} at {{ $labels.peer }} is {{ $value }} entries behind."
      - alert: ApogeeFrequentElections
        expr: max by (cluster, node_id) (changes(apogee_raft_term[30m])) > 6
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} keeps changing its master. Check its nodes' disks and network."
      - alert: ApogeeDiskFull
        expr: apogee_storage_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node_id }} on {{ $labels.instance }} refuses sends for lack of space."
      - alert: ApogeeDiskFilling
        expr: apogee_storage_free_bytes / (apogee_storage_free_bytes + rocketmq_storage_size_bytes) < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} of its space left."
      - alert: ApogeeGroupBehind
        expr: max by (cluster, consumer_group) (rocketmq_consumer_lag_latency_milliseconds) / 1000 > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value | humanizeDuration }} behind. Run: apogee group explain {{ $labels.consumer_group }}"
      - alert: ApogeeDeadLetters
        # A series begins with its first dead letter, which increase() alone would miss.
        expr: |
          group by (cluster, consumer_group) (
            increase(rocketmq_send_to_dlq_messages_total[15m]) > 0
              or (rocketmq_send_to_dlq_messages_total > 0 unless rocketmq_send_to_dlq_messages_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} has new dead letters. Run: apogee dlq list {{ $labels.consumer_group }} --since 15m"
      - alert: ApogeeTimersLate
        expr: rocketmq_timer_dequeue_latency_milliseconds > 30000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Delayed messages and retries on {{ $labels.node_id }} are over 30 s late."
      - alert: ApogeeTransactionsUndecided
        expr: rocketmq_half_messages > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} has {{ $value }} undecided transactions. Run: apogee transaction list"
