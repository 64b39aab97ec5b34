# Unit tests of the alerts on the step indexes. Counters are given a minute apart.
rule_files: [../../config/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: a decode slowdown of 5% from minute 5 fires within seven minutes, for its revision alone
    interval: 1m
    input_series:
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="old",phase="decode"}', values: 0+40x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="old",phase="decode"}', values: 0+40x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="old",phase="decode"}', values: 0.97x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="new",phase="decode"}', values: 0+40x5 238+38x14}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="new",phase="decode"}', values: 0+40x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="new",phase="decode"}', values: 0.97x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="new",phase="prefill"}', values: 0+10x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="new",phase="prefill"}', values: 0+10x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="new",phase="prefill"}', values: 0.97x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: ToktachSlowerDecode}
      - eval_time: 12m
        alertname: ToktachSlowerDecode
        exp_alerts:
          - exp_labels: {severity: warning, model: m, revision: new, phase: decode}
            exp_annotations:
              summary: m decodes 5% slower than its profile at like load.
              runbook: docs/runbooks.md#toktachslowerdecode
              runbook_url: docs/runbooks.md#toktachslowerdecode
      - {eval_time: 12m, alertname: ToktachSlowerPrefill}
      - {eval_time: 12m, alertname: ToktachSlowerSteps}

  - name: slower prefill is named only beside a decode index
    interval: 1m
    input_series:
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="calm",phase="decode"}', values: 0+40x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="calm",phase="decode"}', values: 0+40x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="calm",phase="decode"}', values: 0.97x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="calm",phase="prefill"}', values: 0+9x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="calm",phase="prefill"}', values: 0+10x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="calm",phase="prefill"}', values: 0.97x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="full",phase="decode"}', values: 0+0.5x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="full",phase="decode"}', values: 0+0.5x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="full",phase="decode"}', values: 0.97x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="full",phase="prefill"}', values: 0+40x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="full",phase="prefill"}', values: 0+50x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="full",phase="prefill"}', values: 0.97x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: ToktachSlowerPrefill
        exp_alerts:
          - exp_labels: {severity: warning, model: m, revision: calm, phase: prefill}
            exp_annotations:
              summary: m reads prompts 10% slower than its profile at like load.
              runbook: docs/runbooks.md#toktachslowerprefill
              runbook_url: docs/runbooks.md#toktachslowerprefill
      - eval_time: 10m
        alertname: ToktachSlowerSteps
        exp_alerts:
          - exp_labels: {severity: warning, model: m, revision: full}
            exp_annotations:
              summary: m is 20% slower than its profile, in a phase that cannot be told.
              runbook: docs/runbooks.md#toktachslowersteps
              runbook_url: docs/runbooks.md#toktachslowersteps
      - {eval_time: 10m, alertname: ToktachSlowerDecode}

  - name: a wide threshold, too little traffic, and a dip before an idle spell are all quiet
    interval: 1m
    input_series:
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="wanders",phase="decode"}', values: 0+38x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="wanders",phase="decode"}', values: 0+40x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="wanders",phase="decode"}', values: 0.93x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="sparse",phase="decode"}', values: 0+0.25x20}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="sparse",phase="decode"}', values: 0+0.5x20}
      - {series: 'toktach_step_index_threshold_ratio{revision="sparse",phase="decode"}', values: 0.97x20}
      - {series: 'toktach_step_expected_seconds_total{model="m",revision="dips",phase="decode"}', values: 0+40x5 220 240x13}
      - {series: 'toktach_step_actual_seconds_total{model="m",revision="dips",phase="decode"}', values: 0+40x5 240 280x13}
      - {series: 'toktach_step_index_threshold_ratio{revision="dips",phase="decode"}', values: 0.97x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: ToktachSlowerDecode}
      - {eval_time: 10m, alertname: ToktachSlowerDecode}
      - {eval_time: 11m, alertname: ToktachSlowerDecode}
      - {eval_time: 20m, alertname: ToktachSlowerDecode}

  - name: lulls of two minutes do not hide a slowdown
    interval: 30s
    input_series:
      - {series: 'toktach_step_expected_seconds_total{model="m",phase="decode"}', values: 0x1 8x4 12 16x4 20 24x4 28 32x5}
      - {series: 'toktach_step_actual_seconds_total{model="m",phase="decode"}', values: 0x1 10x4 15 20x4 25 30x4 35 40x5}
      - {series: 'toktach_step_index_threshold_ratio{phase="decode"}', values: 0.97x25}
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToktachSlowerDecode", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{value: 1}]

  - name: a second in each minute is enough for an index of decoding, but not of prefill
    interval: 1m
    input_series:
      - {series: 'toktach_step_expected_seconds_total{model="m",phase="decode"}', values: 0+0.5x10}
      - {series: 'toktach_step_actual_seconds_total{model="m",phase="decode"}', values: 0+1x10}
      - {series: 'toktach_step_expected_seconds_total{model="m",phase="prefill"}', values: 0+0.5x10}
      - {series: 'toktach_step_actual_seconds_total{model="m",phase="prefill"}', values: 0+1x10}
    promql_expr_test:
      - expr: revision:toktach_step_index:ratio
        eval_time: 8m
        exp_samples:
          - {labels: 'revision:toktach_step_index:ratio{model="m",phase="decode"}', value: 0.5}
