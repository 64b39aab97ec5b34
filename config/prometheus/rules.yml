# Recording rules and alerts for toktach, for Prometheus 2.42 and later, vmalert, Thanos and Mimir.
# docs/alerts.md explains them, and docs/runbooks.md says what to do when one fires.
#
# The Helm chart links to this file. After a change, renew the one copy of it:
#   config/kubernetes/monitoring/wrap-rules >config/kubernetes/monitoring/prometheusrule.yaml
#
# A pool is one model on one class of hardware: the labels cluster, namespace, job, pool and model,
# whichever exist. A cell is a band of load: the labels concurrency and context_tokens.
# Scrape at least once a minute. No rule reads a histogram, so classic and native ones both work.
#
# Other rulers than Prometheus write their results late, and add their external labels to them. So:
# - A rule may see the previous evaluation of another. Figures that must be of one moment come from
#   one rule, or are read with an offset. A series that feeds itself is read with last_over_time.
# - Every join names its labels. One between a scraped and a recorded series cannot count on
#   `cluster`, which may be an external label.
# - A group holds 20 rules at most, which is Mimir's limit.
#
# A comment "value: NAME" makes the last number of its line `thresholds.NAME` in the chart.
groups:
  # The interval is part of the baseline's arithmetic. "offset 1m" reads the previous evaluation.
  - name: toktach-baseline
    interval: 2m
    rules:
      - record: revision_cell:toktach_decode_seconds:rate10m
        expr: |
          sum by (cluster, namespace, job, pool, model, revision, concurrency, context_tokens) (
            rate(toktach_decode_seconds_total[10m])
          ) > 0
      - record: revision_cell:toktach_decode_tokens:rate10m
        expr: |
          sum by (cluster, namespace, job, pool, model, revision, concurrency, context_tokens) (
            rate(toktach_decode_tokens_total[10m])
          ) > 0

      # The baseline is a running sum for each cell. This is the part of it that each evaluation
      # keeps: enough to fade over a week, none during a reset, and no series after an idle week.
      - record: pool:toktach_baseline_kept:ratio
        expr: |
          0 * group by (cluster, namespace, job, pool, model) (pool:toktach_baseline_reset:bool)
          or on (cluster, namespace, job, pool, model)
          0.9998 * group by (cluster, namespace, job, pool, model) (present_over_time(pool:toktach_decode_seconds:rate10m[7d]))
      # It learns from traffic of 20 minutes ago, and only if nothing has looked slow since. The
      # delay keeps out the onset of a regression, which fills cells that have no baseline yet.
      - record: revision:toktach_baseline_learning:bool
        expr: |
          group by (cluster, namespace, job, pool, model, revision) (
            revision_cell:toktach_decode_seconds:rate10m offset 20m
          )
          unless on (cluster, namespace, job, pool, model, revision)
            min_over_time(revision:toktach_decode_index:ratio[30m]) < 0.9 # value: decodeUnhealthy
          unless on (cluster, namespace, job, pool, model)
            min_over_time(pool:toktach_decode_index:ratio[30m]) < 0.9 # value: decodeUnhealthy
          unless on (cluster, namespace, job, pool, model) ALERTS{alertname="ToktachDecodeRegression"}
      # Looking six hours back carries the sums over an outage of the ruler. 120 is the interval.
      # Without `max`, a second ruler or a changed external label would double them at each step.
      - record: pool_cell:toktach_baseline_seconds:sum
        expr: |
          sum by (cluster, namespace, job, pool, model, concurrency, context_tokens) (
            label_replace(
              max by (cluster, namespace, job, pool, model, concurrency, context_tokens) (
                last_over_time(pool_cell:toktach_baseline_seconds:sum[6h])
              ), "part", "past", "", ""
            )
              * on (cluster, namespace, job, pool, model) group_left ()
              min by (cluster, namespace, job, pool, model) (last_over_time(pool:toktach_baseline_kept:ratio[6h] offset 1m))
            or on (part)
            120 * max by (cluster, namespace, job, pool, model, revision, concurrency, context_tokens) (
              revision_cell:toktach_decode_seconds:rate10m offset 22m
            )
              and on (cluster, namespace, job, pool, model, revision) revision:toktach_baseline_learning:bool offset 1m
          )
      - record: pool_cell:toktach_baseline_tokens:sum
        expr: |
          sum by (cluster, namespace, job, pool, model, concurrency, context_tokens) (
            label_replace(
              max by (cluster, namespace, job, pool, model, concurrency, context_tokens) (
                last_over_time(pool_cell:toktach_baseline_tokens:sum[6h])
              ), "part", "past", "", ""
            )
              * on (cluster, namespace, job, pool, model) group_left ()
              min by (cluster, namespace, job, pool, model) (last_over_time(pool:toktach_baseline_kept:ratio[6h] offset 1m))
            or on (part)
            120 * max by (cluster, namespace, job, pool, model, revision, concurrency, context_tokens) (
              revision_cell:toktach_decode_tokens:rate10m offset 22m
            )
              and on (cluster, namespace, job, pool, model, revision) revision:toktach_baseline_learning:bool offset 1m
          )
      # Tokens per second, in cells that have seen 30 seconds of decoding.
      - record: pool_cell:toktach_baseline_speed:ratio
        expr: |
          max by (cluster, namespace, job, pool, model, concurrency, context_tokens) (pool_cell:toktach_baseline_tokens:sum offset 1m)
          / on (cluster, namespace, job, pool, model, concurrency, context_tokens)
          (max by (cluster, namespace, job, pool, model, concurrency, context_tokens) (pool_cell:toktach_baseline_seconds:sum offset 1m) >= 30)

      - record: pool:toktach_baseline_learned:timestamp
        expr: |
          time() * group by (cluster, namespace, job, pool, model) (revision:toktach_baseline_learning:bool)
          or on (cluster, namespace, job, pool, model)
          max by (cluster, namespace, job, pool, model) (last_over_time(pool:toktach_baseline_learned:timestamp[6h]))
            and on (cluster, namespace, job, pool, model) last_over_time(pool:toktach_baseline_kept:ratio[6h])
      - record: pool:toktach_baseline_began:timestamp
        expr: |
          time() + (min by (cluster, namespace, job, pool, model) (pool:toktach_baseline_kept:ratio) == 0)
          or on (cluster, namespace, job, pool, model)
          max by (cluster, namespace, job, pool, model) (last_over_time(pool:toktach_baseline_began:timestamp[6h]))
            and on (cluster, namespace, job, pool, model) last_over_time(pool:toktach_baseline_kept:ratio[6h])
          or on (cluster, namespace, job, pool, model)
          max by (cluster, namespace, job, pool, model) (pool:toktach_baseline_learned:timestamp)
      - record: pool:toktach_baseline_age:seconds
        expr: time() - max by (cluster, namespace, job, pool, model) (pool:toktach_baseline_began:timestamp)
      - record: pool:toktach_baseline_paused:seconds
        expr: time() - max by (cluster, namespace, job, pool, model) (pool:toktach_baseline_learned:timestamp)

      # These are for dashboards, and no rule reads them.
      - record: instance:toktach_decode_expected_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
      - record: instance:toktach_decode_covered_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
      - record: revision:toktach_decode_expected_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
      - record: revision:toktach_decode_covered_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
      - record: pool:toktach_decode_expected_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
      - record: pool:toktach_decode_covered_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="covered"})

  - name: toktach-regression
    interval: 2m
    rules:
      # Three parts of one moment: how long all decoding took, how long that in cells with a baseline
      # took, and how long this would have taken at baseline speed. The baseline is offered with and
      # without `cluster`.
      - record: instance_part:toktach_decode_seconds:rate10m
        expr: |
          sum by (cluster, namespace, job, pool, model, revision, instance, part) (
            label_replace(rate(toktach_decode_seconds_total[10m]), "part", "all", "", "")
            or on (part)
            label_replace(rate(toktach_decode_seconds_total[10m]), "part", "covered", "", "")
              and on (cluster, namespace, job, pool, model, concurrency, context_tokens) (
                max by (cluster, namespace, job, pool, model, concurrency, context_tokens) (pool_cell:toktach_baseline_speed:ratio)
                or max by (namespace, job, pool, model, concurrency, context_tokens) (pool_cell:toktach_baseline_speed:ratio)
              )
            or on (part)
            label_replace(rate(toktach_decode_tokens_total[10m]), "part", "expected", "", "")
              / on (cluster, namespace, job, pool, model, concurrency, context_tokens) group_left () (
                max by (cluster, namespace, job, pool, model, concurrency, context_tokens) (pool_cell:toktach_baseline_speed:ratio)
                or max by (namespace, job, pool, model, concurrency, context_tokens) (pool_cell:toktach_baseline_speed:ratio)
              )
          )
      - record: pool:toktach_decode_seconds:rate10m
        expr: sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="all"}) > 0
      - record: pool:toktach_decode_coverage:ratio
        expr: |
          sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
            / sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="all"}) > 0
          or on (cluster, namespace, job, pool, model)
          0 * (sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="all"}) > 0)

      # What the pool is doing now, which tells an idle engine from one that the index cannot see.
      - record: pool:toktach_decode_seconds:rate5m
        expr: sum by (cluster, namespace, job, pool, model) (rate(toktach_decode_seconds_total[5m]))
      - record: pool:toktach_decoding_streams:avg5m
        expr: sum by (cluster, namespace, job, pool, model) (avg_over_time(toktach_requests_in_flight{phase="decoding"}[5m]))
      - record: pool:toktach_output_tokens:rate10m
        expr: sum by (cluster, namespace, job, pool, model) (rate(toktach_output_tokens_total[10m]))

      # The index is speed over baseline speed at like load. 0.05 is the traffic floor: 30 seconds
      # of comparable decoding in ten minutes.
      - record: pool:toktach_decode_index:ratio
        expr: |
          sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          / (sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="covered"}) >= 0.05)
      - record: revision:toktach_decode_index:ratio
        expr: |
          sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          / (sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="covered"}) >= 0.05)
      - record: instance:toktach_decode_index:ratio
        expr: |
          sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          / (sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="covered"}) >= 0.05)
      # The same, over the index of the rest of the pool.
      - record: revision:toktach_decode_index:vs_siblings
        expr: |
          sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          / (sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="covered"}) >= 0.05)
          * ((
            sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
            - on (cluster, namespace, job, pool, model) group_right ()
            sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
          ) >= 0.05)
          / (
            sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
            - on (cluster, namespace, job, pool, model) group_right ()
            sum by (cluster, namespace, job, pool, model, revision) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          )
      - record: instance:toktach_decode_index:vs_siblings
        expr: |
          sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          / (sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="covered"}) >= 0.05)
          * ((
            sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
            - on (cluster, namespace, job, pool, model) group_right ()
            sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="covered"})
          ) >= 0.05)
          / (
            sum by (cluster, namespace, job, pool, model) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
            - on (cluster, namespace, job, pool, model) group_right ()
            sum by (cluster, namespace, job, pool, model, revision, instance) (instance_part:toktach_decode_seconds:rate10m{part="expected"})
          )

      # An overloaded but healthy engine can stay near 0.87, and briefly dip lower, hence 0.85; once
      # below that, a noisy reading under 0.88 does not restart the hold. A regression can push all
      # traffic into cells with no baseline, or put a prefill into every step, and there is then no
      # index. So a clearly low one stands while the pool is busy. The index outlasts its traffic by
      # ten minutes, so the hold also needs traffic in the last five. Once firing, the alert needs
      # evidence of recovery to stop, or an hour with no gaps.
      - alert: ToktachDecodeRegression
        expr: |
          (
            (
              pool:toktach_decode_index:ratio < 0.85 # value: decodeRegression
              or on (cluster, namespace, job, pool, model)
              pool:toktach_decode_index:ratio < 0.88 # value: decodeRegressionHeld
                and on (cluster, namespace, job, pool, model) ALERTS{alertname="ToktachDecodeRegression"}
              or on (cluster, namespace, job, pool, model)
              min_over_time(pool:toktach_decode_index:ratio[20m]) < 0.82 # value: decodeRegressionUnseen
                and on (cluster, namespace, job, pool, model) (
                  pool:toktach_decode_seconds:rate5m >= 0.05
                  or on (cluster, namespace, job, pool, model) pool:toktach_decoding_streams:avg5m >= 2
                )
                unless on (cluster, namespace, job, pool, model) pool:toktach_decode_index:ratio
            )
            and on (cluster, namespace, job, pool, model) (
              pool:toktach_decode_seconds:rate5m >= 0.025
              or on (cluster, namespace, job, pool, model) pool:toktach_decoding_streams:avg5m >= 2
            )
            or on (cluster, namespace, job, pool, model)
            last_over_time(pool:toktach_decode_index:ratio[1d]) < 0.92 # value: decodeRecovered
              and on (cluster, namespace, job, pool, model) ALERTS{alertname="ToktachDecodeRegression", alertstate="firing"}
              and on (cluster, namespace, job, pool, model) present_over_time(pool:toktach_decode_seconds:rate10m[1h])
          )
          unless on (cluster, namespace, job, pool, model) present_over_time(pool:toktach_baseline_reset:bool[20m])
        for: 16m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} decodes at {{ $value | humanizePercentage }} of its usual speed for this load."
          runbook: docs/runbooks.md#toktachdecoderegression
          runbook_url: docs/runbooks.md#toktachdecoderegression
      - alert: ToktachSlowRevision
        expr: |
          revision:toktach_decode_index:vs_siblings < 0.88 # value: slowRevision
          and on (cluster, namespace, job, pool, model, revision)
          revision:toktach_decode_index:ratio < 0.9 # value: decodeUnhealthy
        for: 16m
        labels:
          severity: warning
        annotations:
          summary: "Revision {{ $labels.revision }} of {{ $labels.model }} decodes at {{ $value | humanizePercentage }} of the other revisions' speed at like load."
          runbook: docs/runbooks.md#toktachslowrevision
          runbook_url: docs/runbooks.md#toktachslowrevision
      # The replicas of a slow revision are left to the alert above.
      - alert: ToktachSlowReplica
        expr: |
          instance:toktach_decode_index:vs_siblings < 0.88 # value: slowReplica
          and on (cluster, namespace, job, pool, model, revision, instance)
          instance:toktach_decode_index:ratio < 0.9 # value: decodeUnhealthy
          unless on (cluster, namespace, job, pool, model, revision) ALERTS{alertname="ToktachSlowRevision"}
        for: 16m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} decodes {{ $labels.model }} at {{ $value | humanizePercentage }} of the other replicas' speed at like load."
          runbook: docs/runbooks.md#toktachslowreplica
          runbook_url: docs/runbooks.md#toktachslowreplica
      # The second half catches a busy pool that gives the cells nothing, as when nobody streams.
      # It is a warning because kube-prometheus-stack inhibits alerts of severity info.
      - alert: ToktachLowBaselineCoverage
        expr: |
          pool:toktach_decode_coverage:ratio < 0.5 # value: baselineCoverage
            and on (cluster, namespace, job, pool, model) pool:toktach_decode_seconds:rate10m >= 0.05
          or on (cluster, namespace, job, pool, model)
          0 * (pool:toktach_output_tokens:rate10m > 100)
            unless on (cluster, namespace, job, pool, model) pool:toktach_decode_index:ratio
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "The regression alert sees only {{ $value | humanizePercentage }} of the decoding of {{ $labels.model }}."
          runbook: docs/runbooks.md#toktachlowbaselinecoverage
          runbook_url: docs/runbooks.md#toktachlowbaselinecoverage

  # Each sidecar compares its engine's steps with its profile, and says what threshold the engine's
  # own spread allows. An index needs judged steps in a hundredth of the time, or a fiftieth for prefill,
  # and some in the last three minutes, so that a dip before an idle spell does not last.
  - name: toktach-steps
    interval: 1m
    rules:
      - record: revision:toktach_step_index:ratio
        expr: |
          sum by (cluster, namespace, job, pool, model, revision, phase) (rate(toktach_step_expected_seconds_total[4m]))
          / (
            sum by (cluster, namespace, job, pool, model, revision, phase) (rate(toktach_step_actual_seconds_total{phase="decode"}[4m])) >= 0.01
            or sum by (cluster, namespace, job, pool, model, revision, phase) (rate(toktach_step_actual_seconds_total[4m])) >= 0.02
          )
          and on (cluster, namespace, job, pool, model, revision) rate(toktach_step_actual_seconds_total[3m]) > 0
      - record: revision:toktach_step_threshold:ratio
        expr: avg by (cluster, namespace, job, pool, revision, phase) (toktach_step_index_threshold_ratio)
      - alert: ToktachSlowerDecode
        expr: |
          1 - (
            revision:toktach_step_index:ratio{phase="decode"}
            < on (cluster, namespace, job, pool, revision, phase) group_left () revision:toktach_step_threshold:ratio
          )
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} decodes {{ $value | humanizePercentage }} slower than its profile at like load."
          runbook: docs/runbooks.md#toktachslowerdecode
          runbook_url: docs/runbooks.md#toktachslowerdecode
      - alert: ToktachSlowerPrefill
        expr: |
          1 - (
            revision:toktach_step_index:ratio{phase="prefill"}
            < on (cluster, namespace, job, pool, revision, phase) group_left () revision:toktach_step_threshold:ratio
          )
          and on (cluster, namespace, job, pool, model, revision) revision:toktach_step_index:ratio{phase="decode"}
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} reads prompts {{ $value | humanizePercentage }} slower than its profile at like load."
          runbook: docs/runbooks.md#toktachslowerprefill
          runbook_url: docs/runbooks.md#toktachslowerprefill
      # Steps that read a prompt also decode. With no decode index, either could be the slow part.
      - alert: ToktachSlowerSteps
        expr: |
          1 - max without (phase) (
            revision:toktach_step_index:ratio{phase="prefill"}
            < on (cluster, namespace, job, pool, revision, phase) group_left () revision:toktach_step_threshold:ratio
          )
          unless on (cluster, namespace, job, pool, model, revision) revision:toktach_step_index:ratio{phase="decode"}
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} is {{ $value | humanizePercentage }} slower than its profile, in a phase that cannot be told."
          runbook: docs/runbooks.md#toktachslowersteps
          runbook_url: docs/runbooks.md#toktachslowersteps

  - name: toktach-slo
    interval: 1m
    rules:
      # The share of requests that must be good. Edit these. The sidecar decides what is good, by
      # --slo-output-speed (20 tokens per second) and --slo-ttft (1s).
      - record: objective:toktach_slo_target:ratio
        expr: vector(0.95) # value: sloOutputSpeed
        labels:
          objective: output_speed
      - record: objective:toktach_slo_target:ratio
        expr: vector(0.95) # value: sloTimeToFirstToken
        labels:
          objective: time_to_first_token
      - record: objective:toktach_slo_target:ratio
        expr: vector(0.99) # value: sloErrors
        labels:
          objective: errors

      # Throttling is an error. Requests that were malformed or abandoned are neither good nor bad.
      - record: pool:toktach_slo_requests:rate5m
        expr: |
          sum by (cluster, namespace, job, pool, model, objective) (
            rate(toktach_slo_requests_total{objective!="all"}[5m])
            or label_replace(rate(toktach_requests_total{outcome!~"rejected|client_abort"}[5m]), "objective", "errors", "", "")
          )
      - record: pool:toktach_slo_misses:rate5m
        expr: |
          sum by (cluster, namespace, job, pool, model, objective) (
            rate(toktach_slo_requests_total{objective!="all", met="false"}[5m])
            or label_replace(rate(toktach_requests_total{outcome!~"ok|rejected|client_abort"}[5m]), "objective", "errors", "", "")
          )

      # A burn rate of 1 spends the error budget exactly.
      - record: pool:toktach_slo_burn:rate5m
        expr: |
          pool:toktach_slo_misses:rate5m / (pool:toktach_slo_requests:rate5m > 0)
          / on (objective) group_left () (1 - max by (objective) (objective:toktach_slo_target:ratio))
      - record: pool:toktach_slo_burn:rate30m
        expr: |
          sum_over_time(pool:toktach_slo_misses:rate5m[30m]) / (sum_over_time(pool:toktach_slo_requests:rate5m[30m]) > 0)
          / on (objective) group_left () (1 - max by (objective) (objective:toktach_slo_target:ratio))
      - record: pool:toktach_slo_burn:rate1h
        expr: |
          sum_over_time(pool:toktach_slo_misses:rate5m[1h]) / (sum_over_time(pool:toktach_slo_requests:rate5m[1h]) > 0)
          / on (objective) group_left () (1 - max by (objective) (objective:toktach_slo_target:ratio))
      - record: pool:toktach_slo_burn:rate6h
        expr: |
          sum_over_time(pool:toktach_slo_misses:rate5m[6h]) / (sum_over_time(pool:toktach_slo_requests:rate5m[6h]) > 0)
          / on (objective) group_left () (1 - max by (objective) (objective:toktach_slo_target:ratio))

      # Of a 30-day budget, these are 2% in an hour and 5% in six. The short window ends the alert
      # soon after the cause, and the floor of about ten misses keeps one request from paging.
      - alert: ToktachSloFastBurn
        expr: |
          pool:toktach_slo_burn:rate1h > 14.4 # value: fastBurn
          and on (cluster, namespace, job, pool, model, objective) pool:toktach_slo_burn:rate5m > 14.4 # value: fastBurn
          and on (cluster, namespace, job, pool, model, objective) 60 * sum_over_time(pool:toktach_slo_misses:rate5m[1h]) >= 10
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.model }} is spending its {{ $labels.objective }} budget {{ $value | printf "%.1f" }} times too fast over the last hour.'
          runbook: docs/runbooks.md#toktachslofastburn
          runbook_url: docs/runbooks.md#toktachslofastburn
      - alert: ToktachSloSlowBurn
        expr: |
          pool:toktach_slo_burn:rate6h > 6 # value: slowBurn
          and on (cluster, namespace, job, pool, model, objective) pool:toktach_slo_burn:rate30m > 6 # value: slowBurn
          and on (cluster, namespace, job, pool, model, objective) 60 * sum_over_time(pool:toktach_slo_misses:rate5m[6h]) >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.model }} is spending its {{ $labels.objective }} budget {{ $value | printf "%.1f" }} times too fast over the last six hours.'
          runbook: docs/runbooks.md#toktachsloslowburn
          runbook_url: docs/runbooks.md#toktachsloslowburn

  # Requests for embeddings are not in the capacity, and neither are those that the engine rejects.
  - name: toktach-capacity
    interval: 30s
    rules:
      # What a replica that serves this model can take. A new replica has no estimate yet, and counts
      # as its siblings do. The last figure stands for an hour, so a rollout stops no scaling.
      - record: pool:toktach_replica_capacity:avg
        expr: |
          avg by (cluster, namespace, job, pool, model) (
            group by (cluster, namespace, job, pool, model, instance) (rate(toktach_requests_total{outcome="ok"}[10m]) > 0)
            * on (cluster, namespace, job, instance) group_left ()
            avg by (cluster, namespace, job, instance) (
              avg_over_time(toktach_capacity_requests_per_second[3m]) and toktach_capacity_requests_per_second
            )
          )
      - record: pool:toktach_busy_replicas:sum
        expr: |
          sum by (cluster, namespace, job, pool, model) (rate(toktach_requests_total{outcome!="rejected", api!~"embeddings|rerank"}[2m]))
          / on (cluster, namespace, job, pool, model) (
            max by (cluster, namespace, job, pool, model) (last_over_time(pool:toktach_replica_capacity:avg[1h]))
            or max by (namespace, job, pool, model) (last_over_time(pool:toktach_replica_capacity:avg[1h]))
          )
      - record: pool:toktach_replicas:count
        expr: |
          count by (cluster, namespace, job, pool, model) (
            group by (cluster, namespace, job, pool, model, instance) (toktach_requests_total)
          )
      - record: pool:toktach_utilization:ratio
        expr: pool:toktach_busy_replicas:sum / on (cluster, namespace, job, pool, model) pool:toktach_replicas:count
      # The room above this utilization is for the estimate's error, and for growth while a replica starts.
      # Autoscalers round up themselves, and need the fraction for their tolerance.
      - record: pool:toktach_replicas_needed:count
        expr: |
          pool:toktach_busy_replicas:sum / 0.7 # value: targetUtilization
      - alert: ToktachNearCapacity
        expr: |
          pool:toktach_utilization:ratio > 0.85 # value: nearCapacity
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} runs at {{ $value | humanizePercentage }} of the rate at which it can meet its targets."
          runbook: docs/runbooks.md#toktachnearcapacity
          runbook_url: docs/runbooks.md#toktachnearcapacity

      # Each engine's hourly cost, with prefill shared out by input tokens and decoding by output tokens.
      - record: caller:toktach_cost:per_hour
        expr: |
          sum by (cluster, namespace, job, pool, model, caller) (
            (
              label_replace(rate(toktach_caller_input_tokens_total[4m]), "tokens", "input", "", "")
              or on (tokens)
              label_replace(rate(toktach_caller_output_tokens_total[4m]), "tokens", "output", "", "")
            )
            * on (cluster, namespace, job, instance, tokens) group_left ()
            max by (cluster, namespace, job, instance, tokens) (toktach_cost_per_million_tokens{load="now"})
          ) * 3600 / 1e6

  # The sidecar has already waited --hung-after, so there is no hold, and the interval is short.
  - name: toktach-hang
    interval: 15s
    rules:
      - alert: ToktachEngineHung
        expr: toktach_engine_silent_seconds and toktach_engine_hung == 1
        labels:
          severity: critical
        annotations:
          summary: "The engine behind {{ $labels.instance }} has given no output for {{ $value | humanizeDuration }} while requests waited."
          runbook: docs/runbooks.md#toktachenginehung
          runbook_url: docs/runbooks.md#toktachenginehung

  - name: toktach-health
    interval: 1m
    rules:
      - alert: ToktachStalledStreams
        expr: sum by (cluster, namespace, job, pool, model, instance, phase) (toktach_stalled_streams) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} streams of {{ $labels.model }} on {{ $labels.instance }} are silent while {{ $labels.phase }}."
          runbook: docs/runbooks.md#toktachstalledstreams
          runbook_url: docs/runbooks.md#toktachstalledstreams
      # The hold outlasts the window, so that a short restart of the engine does not page.
      - alert: ToktachEngineUnreachable
        expr: |
          sum by (cluster, namespace, job, pool, instance) (rate(toktach_requests_total{outcome="unreachable"}[3m]))
          / sum by (cluster, namespace, job, pool, instance) (rate(toktach_requests_total[3m])) > 0.5 # value: unreachable
        for: 4m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its engine for {{ $value | humanizePercentage }} of requests."
          runbook: docs/runbooks.md#toktachengineunreachable
          runbook_url: docs/runbooks.md#toktachengineunreachable
      # A target is known to be a sidecar by having exported toktach_build_info, whatever its job.
      # One that sends OTLP has no `up`, and counts as up while its points arrive.
      - record: instance:toktach_sidecar:up
        expr: |
          up and on (namespace, job, instance) (
            toktach_build_info or on (namespace, job, instance) last_over_time(instance:toktach_sidecar:up[1h])
          )
          or on (cluster, namespace, job, instance) group by (cluster, namespace, job, pool, revision, instance) (toktach_build_info)
      - alert: ToktachSidecarDown
        expr: instance:toktach_sidecar:up == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "The sidecar {{ $labels.instance }} has not answered a scrape for three minutes, so it may not be passing traffic."
          runbook: docs/runbooks.md#toktachsidecardown
          runbook_url: docs/runbooks.md#toktachsidecardown
      - alert: ToktachSidecarsMissing
        expr: |
          count by (cluster, namespace, job) (last_over_time(instance:toktach_sidecar:up[2h]))
          unless count by (cluster, namespace, job) (instance:toktach_sidecar:up)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job }} has no sidecar left to scrape; it had {{ $value }} in the last two hours."
          runbook: docs/runbooks.md#toktachsidecarsmissing
          runbook_url: docs/runbooks.md#toktachsidecarsmissing
      # Short and abandoned replies have no speed by definition, so they are no blind spot.
      # A stream on an unknown route is in no model's requests, so it is a share of the whole pool's.
      - alert: ToktachMeasurementsSkipped
        expr: |
          (
            sum by (cluster, namespace, job, pool, model, reason) (
              rate(toktach_skipped_measurements_total{reason!~"too_few_tokens|incomplete|unknown_route"}[15m])
            )
            / ignoring (reason) group_left ()
            (sum by (cluster, namespace, job, pool, model) (rate(toktach_requests_total[15m])) > 0.01)
            or
            sum by (cluster, namespace, job, pool, model, reason) (rate(toktach_skipped_measurements_total{reason="unknown_route"}[15m]))
            / ignoring (model, reason) group_left ()
            (
              sum by (cluster, namespace, job, pool) (
                rate(toktach_requests_total[15m]) or rate(toktach_skipped_measurements_total{reason="unknown_route"}[15m])
              ) > 0.01
            )
          ) > 0.25 # value: measurementsSkipped
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} lose a measurement: {{ $labels.reason }}."
          runbook: docs/runbooks.md#toktachmeasurementsskipped
          runbook_url: docs/runbooks.md#toktachmeasurementsskipped
      - alert: ToktachModelLabelOverflow
        expr: |
          sum by (cluster, namespace, job, pool) (rate(toktach_requests_total{model="__other__", outcome="ok"}[15m]))
          / sum by (cluster, namespace, job, pool) (rate(toktach_requests_total{outcome="ok"}[15m])) > 0.05 # value: modelOverflow
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the answered requests of job {{ $labels.job }} are filed under the model __other__."
          runbook: docs/runbooks.md#toktachmodellabeloverflow
          runbook_url: docs/runbooks.md#toktachmodellabeloverflow
