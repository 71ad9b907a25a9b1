# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a node stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="apogee", instance="n1"}', values: 1 0x5}
      - {series: 'up{job="other", instance="n2"}', values: 0x6}
    alert_rule_test:
      - {alertname: ApogeeNodeDown, eval_time: 2m}
      - alertname: ApogeeNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: apogee, instance: n1}
            exp_annotations: {summary: n1 does not answer.}

  - name: one group fails over, one elects nobody, and one loses every copy
    interval: 1m
    input_series:
      - {series: 'apogee_leader{cluster="c", node_id="a", instance="n1"}', values: 1 1 stale}
      - {series: 'apogee_leader{cluster="c", node_id="a", instance="n2"}', values: 0 0 1x8}
      - {series: 'apogee_leader{cluster="c", node_id="b", instance="n2"}', values: 1 1 0x8}
      - {series: 'apogee_leader{cluster="c", node_id="c", instance="n3"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: ApogeeNoMaster, eval_time: 2m}
      - alertname: ApogeeNoMaster
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b}
            exp_annotations: {summary: "b has no master, and takes no sends. Run: apogee cluster status"}
          - exp_labels: {severity: critical, cluster: c, node_id: c}
            exp_annotations: {summary: "c has no master, and takes no sends. Run: apogee cluster status"}

  - name: a disk fills
    interval: 1m
    input_series:
      - {series: 'apogee_storage_free_bytes{node_id="a", instance="n1"}', values: 10x15}
      - {series: 'rocketmq_storage_size_bytes{node_id="a", instance="n1"}', values: 90x15}
      - {series: 'apogee_storage_free_bytes{node_id="a", instance="n2"}', values: 20x15}
      - {series: 'rocketmq_storage_size_bytes{node_id="a", instance="n2"}', values: 80x15}
    alert_rule_test:
      - alertname: ApogeeDiskFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node_id: a, instance: n1}
            exp_annotations: {summary: a on n1 has 10% of its space left.}

  - name: a group falls behind
    interval: 1m
    input_series:
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{cluster="c", consumer_group="slow"}', values: 600000x10}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{cluster="c", consumer_group="quick"}', values: 600x10}
    alert_rule_test:
      - alertname: ApogeeGroupBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, consumer_group: slow}
            exp_annotations: {summary: "slow is 10m 0s behind. Run: apogee group explain slow"}

  - name: a first dead letter at minute 2, and a second at minute 31
    interval: 1m
    input_series:
      - {series: 'rocketmq_send_to_dlq_messages_total{cluster="c", consumer_group="g"}', values: _ _ 1x28 2x5}
    alert_rule_test:
      - alertname: ApogeeDeadLetters
        eval_time: 3m
        exp_alerts: &dead
          - exp_labels: {severity: warning, cluster: c, consumer_group: g}
            exp_annotations: {summary: "g has new dead letters. Run: apogee dlq list g --since 15m"}
      - {alertname: ApogeeDeadLetters, eval_time: 25m}
      - {alertname: ApogeeDeadLetters, eval_time: 32m, exp_alerts: *dead}

  - name: a new leader finds a burst of transactions, and another has a lasting pile
    interval: 1m
    input_series:
      - {series: 'rocketmq_half_messages{node_id="a"}', values: _x19 5000 5000 0x5}
      - {series: 'rocketmq_half_messages{node_id="b"}', values: 2000x25}
    alert_rule_test:
      - alertname: ApogeeTransactionsUndecided
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node_id: b}
            exp_annotations: {summary: "b has 2000 undecided transactions. Run: apogee transaction list"}
