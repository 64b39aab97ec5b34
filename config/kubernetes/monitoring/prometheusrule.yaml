# Generated from config/prometheus/rules.yml. After a change there, run in this folder:
#   ./wrap-rules >prometheusrule.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: toktach
spec:
  # Recording rules and alerts for toktach, for Prometheus 2.42 and later.
  # docs/alerts.md explains them, and docs/runbooks.md says what to do when one fires.
  #
  # A pool is one model on one class of hardware: the labels cluster, namespace, job, pool and model,
  # whichever exist. A cell is a band of load: the labels concurrency and context_tokens.
  # Scrape at least once a minute. No rule reads a histogram, so classic and native ones both work.
  groups:
    # The order of these rules matters, and the interval is part of the baseline's arithmetic.
    - name: toktach-regression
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
        - record: pool:toktach_decode_seconds:rate10m
          expr: sum by (cluster, namespace, job, pool, model) (revision_cell:toktach_decode_seconds:rate10m)

        # The baseline is a running sum for each cell. This is the part of it that each evaluation
        # keeps: enough to fade over a week, none during a reset, and no series after an idle week.
        - record: pool:toktach_baseline_kept:ratio
          expr: |
            0 * group by (cluster, namespace, job, pool, model) (pool:toktach_baseline_reset:bool)
            or 0.9998 * present_over_time(pool:toktach_decode_seconds:rate10m[7d])
        # It learns from traffic of 20 minutes ago, and only if nothing has looked slow since. The
        # delay keeps out the onset of a regression, which fills cells that have no baseline yet.
        - record: revision:toktach_baseline_learning:bool
          expr: |
            group by (cluster, namespace, job, pool, model, revision) (
              revision_cell:toktach_decode_seconds:rate10m offset 20m
            )
            unless min_over_time(revision:toktach_decode_index:ratio[30m]) < 0.9
            unless on (cluster, namespace, job, pool, model) min_over_time(pool:toktach_decode_index:ratio[30m]) < 0.9
            unless on (cluster, namespace, job, pool, model) ALERTS{alertname="ToktachDecodeRegression"}
        # Looking six hours back carries the sums over an outage of Prometheus. 120 is the interval.
        - record: pool_cell:toktach_baseline_seconds:sum
          expr: |
            sum by (cluster, namespace, job, pool, model, concurrency, context_tokens) (
              label_replace(last_over_time(pool_cell:toktach_baseline_seconds:sum[6h]), "part", "past", "", "")
                * on (cluster, namespace, job, pool, model) group_left () pool:toktach_baseline_kept:ratio
              or
              120 * revision_cell:toktach_decode_seconds:rate10m offset 20m
                and ignoring (concurrency, context_tokens) revision:toktach_baseline_learning:bool
            )
        - record: pool_cell:toktach_baseline_tokens:sum
          expr: |
            sum by (cluster, namespace, job, pool, model, concurrency, context_tokens) (
              label_replace(last_over_time(pool_cell:toktach_baseline_tokens:sum[6h]), "part", "past", "", "")
                * on (cluster, namespace, job, pool, model) group_left () pool:toktach_baseline_kept:ratio
              or
              120 * revision_cell:toktach_decode_tokens:rate10m offset 20m
                and ignoring (concurrency, context_tokens) revision:toktach_baseline_learning:bool
            )
        # Tokens per second, in cells that have seen 30 seconds of decoding.
        - record: pool_cell:toktach_baseline_speed:ratio
          expr: pool_cell:toktach_baseline_tokens:sum / (pool_cell:toktach_baseline_seconds:sum >= 30)

        # How long the tokens would have taken at baseline speed, and how long they took.
        - record: instance:toktach_decode_expected_seconds:rate10m
          expr: |
            sum by (cluster, namespace, job, pool, model, revision, instance) (
              rate(toktach_decode_tokens_total[10m])
                / on (cluster, namespace, job, pool, model, concurrency, context_tokens) group_left ()
              pool_cell:toktach_baseline_speed:ratio
            )
        - record: instance:toktach_decode_covered_seconds:rate10m
          expr: |
            sum by (cluster, namespace, job, pool, model, revision, instance) (
              rate(toktach_decode_seconds_total[10m])
                and on (cluster, namespace, job, pool, model, concurrency, context_tokens)
              pool_cell:toktach_baseline_speed:ratio
            )
        - record: revision:toktach_decode_expected_seconds:rate10m
          expr: sum without (instance) (instance:toktach_decode_expected_seconds:rate10m)
        - record: revision:toktach_decode_covered_seconds:rate10m
          expr: sum without (instance) (instance:toktach_decode_covered_seconds:rate10m)
        - record: pool:toktach_decode_expected_seconds:rate10m
          expr: sum without (revision) (revision:toktach_decode_expected_seconds:rate10m)
        - record: pool:toktach_decode_covered_seconds:rate10m
          expr: sum without (revision) (revision:toktach_decode_covered_seconds:rate10m)

        # The index is speed over baseline speed at like load. 0.05 is the traffic floor: 30 seconds
        # of comparable decoding in ten minutes.
        - record: pool:toktach_decode_index:ratio
          expr: pool:toktach_decode_expected_seconds:rate10m / (pool:toktach_decode_covered_seconds:rate10m >= 0.05)
        - record: revision:toktach_decode_index:ratio
          expr: revision:toktach_decode_expected_seconds:rate10m / (revision:toktach_decode_covered_seconds:rate10m >= 0.05)
        - record: instance:toktach_decode_index:ratio
          expr: instance:toktach_decode_expected_seconds:rate10m / (instance:toktach_decode_covered_seconds:rate10m >= 0.05)
        # The same, over the index of the rest of the pool.
        - record: revision:toktach_decode_index:vs_siblings
          expr: |
            revision:toktach_decode_index:ratio
            * ((pool:toktach_decode_covered_seconds:rate10m
                - ignoring (revision) group_right () revision:toktach_decode_covered_seconds:rate10m) >= 0.05)
            / (pool:toktach_decode_expected_seconds:rate10m
                - ignoring (revision) group_right () revision:toktach_decode_expected_seconds:rate10m)
        - record: instance:toktach_decode_index:vs_siblings
          expr: |
            instance:toktach_decode_index:ratio
            * ((pool:toktach_decode_covered_seconds:rate10m
                - ignoring (revision, instance) group_right () instance:toktach_decode_covered_seconds:rate10m) >= 0.05)
            / (pool:toktach_decode_expected_seconds:rate10m
                - ignoring (revision, instance) group_right () instance:toktach_decode_expected_seconds:rate10m)

        # What the index sees, and what it rests on.
        - record: pool:toktach_decode_coverage:ratio
          expr: |
            pool:toktach_decode_covered_seconds:rate10m / pool:toktach_decode_seconds:rate10m > 0
            or 0 * pool:toktach_decode_seconds:rate10m
        - record: pool:toktach_baseline_learned:timestamp
          expr: |
            time() * group without (revision) (revision:toktach_baseline_learning:bool)
            or last_over_time(pool:toktach_baseline_learned:timestamp[6h]) and pool:toktach_baseline_kept:ratio
        - record: pool:toktach_baseline_began:timestamp
          expr: |
            time() + (pool:toktach_baseline_kept:ratio == 0)
            or last_over_time(pool:toktach_baseline_began:timestamp[6h]) and pool:toktach_baseline_kept:ratio
            or pool:toktach_baseline_learned:timestamp
        - record: pool:toktach_baseline_age:seconds
          expr: time() - pool:toktach_baseline_began:timestamp
        - record: pool:toktach_baseline_paused:seconds
          expr: time() - pool:toktach_baseline_learned:timestamp

        # A regression can push all traffic into cells with no baseline, or put a prefill into every
        # step, and there is then no index. So a clearly low one stands if the pool is decoding, or was
        # busy just now. Once firing, it needs evidence of recovery to stop, or an hour with no gaps.
        # An overloaded but healthy engine can stay near 0.87, and briefly dip lower, hence 0.85; once
        # below that, a noisy reading under 0.88 does not restart the hold.
        - alert: ToktachDecodeRegression
          expr: |
            (
              pool:toktach_decode_index:ratio < 0.85
              or pool:toktach_decode_index:ratio < 0.88
                and on (cluster, namespace, job, pool, model) ALERTS{alertname="ToktachDecodeRegression"}
              or (min_over_time(pool:toktach_decode_index:ratio[20m]) < 0.82 unless pool:toktach_decode_index:ratio)
                and (pool:toktach_decode_seconds:rate10m >= 0.05 or max_over_time(pool:toktach_decode_seconds:rate10m[20m]) >= 2)
              or last_over_time(pool:toktach_decode_index:ratio[1d]) < 0.92
                and on (cluster, namespace, job, pool, model) ALERTS{alertname="ToktachDecodeRegression", alertstate="firing"}
                and present_over_time(pool:toktach_decode_seconds:rate10m[1h])
            )
            unless pool:toktach_baseline_kept:ratio == 0
          for: 16m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.model }} decodes at {{ $value | humanizePercentage }} of its usual speed for this load."
            runbook: docs/runbooks.md#toktachdecoderegression
        - alert: ToktachSlowRevision
          expr: revision:toktach_decode_index:vs_siblings < 0.88 and revision:toktach_decode_index:ratio < 0.9
          for: 16m
          labels:
            severity: warning
          annotations:
            summary: "Revision {{ $labels.revision }} of {{ $labels.model }} decodes at {{ $value | humanizePercentage }} of the other revisions' speed at like load."
            runbook: docs/runbooks.md#toktachslowrevision
        # The replicas of a slow revision are left to the alert above.
        - alert: ToktachSlowReplica
          expr: |
            instance:toktach_decode_index:vs_siblings < 0.88 and instance:toktach_decode_index:ratio < 0.9
            unless on (cluster, namespace, job, pool, model, revision) ALERTS{alertname="ToktachSlowRevision"}
          for: 16m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.instance }} decodes {{ $labels.model }} at {{ $value | humanizePercentage }} of the other replicas' speed at like load."
            runbook: docs/runbooks.md#toktachslowreplica
        # The second half catches a busy pool that gives the cells nothing, as when nobody streams.
        - alert: ToktachLowBaselineCoverage
          expr: |
            pool:toktach_decode_coverage:ratio < 0.5 and pool:toktach_decode_seconds:rate10m >= 0.05
            or 0 * (sum by (cluster, namespace, job, pool, model) (rate(toktach_output_tokens_total[10m])) > 100)
              unless pool:toktach_decode_index:ratio
          for: 2h
          labels:
            severity: info
          annotations:
            summary: "The regression alert sees only {{ $value | humanizePercentage }} of the decoding of {{ $labels.model }}."
            runbook: docs/runbooks.md#toktachlowbaselinecoverage

    - name: toktach-slo
      interval: 1m
      rules:
        # The share of requests that must be good. Edit these. The sidecar decides what is good, by
        # --slo-output-speed (20 tokens per second) and --slo-ttft (1s).
        - record: objective:toktach_slo_target:ratio
          expr: vector(0.95)
          labels:
            objective: output_speed
        - record: objective:toktach_slo_target:ratio
          expr: vector(0.95)
          labels:
            objective: time_to_first_token
        - record: objective:toktach_slo_target:ratio
          expr: vector(0.99)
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
            / on (objective) group_left () (1 - objective:toktach_slo_target:ratio)
        - record: pool:toktach_slo_burn:rate30m
          expr: |
            sum_over_time(pool:toktach_slo_misses:rate5m[30m]) / (sum_over_time(pool:toktach_slo_requests:rate5m[30m]) > 0)
            / on (objective) group_left () (1 - objective:toktach_slo_target:ratio)
        - record: pool:toktach_slo_burn:rate1h
          expr: |
            sum_over_time(pool:toktach_slo_misses:rate5m[1h]) / (sum_over_time(pool:toktach_slo_requests:rate5m[1h]) > 0)
            / on (objective) group_left () (1 - objective:toktach_slo_target:ratio)
        - record: pool:toktach_slo_burn:rate6h
          expr: |
            sum_over_time(pool:toktach_slo_misses:rate5m[6h]) / (sum_over_time(pool:toktach_slo_requests:rate5m[6h]) > 0)
            / on (objective) group_left () (1 - objective:toktach_slo_target:ratio)

        # Of a 30-day budget, these are 2% in an hour and 5% in six. The short window ends the alert
        # soon after the cause, and the floor of about ten misses keeps one request from paging.
        - alert: ToktachSloFastBurn
          expr: |
            pool:toktach_slo_burn:rate1h > 14.4 and pool:toktach_slo_burn:rate5m > 14.4
            and 60 * sum_over_time(pool:toktach_slo_misses:rate5m[1h]) >= 10
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: '{{ $labels.model }} is spending its {{ $labels.objective }} budget {{ $value | printf "%.1f" }} times too fast over the last hour.'
            runbook: docs/runbooks.md#toktachslofastburn
        - alert: ToktachSloSlowBurn
          expr: |
            pool:toktach_slo_burn:rate6h > 6 and pool:toktach_slo_burn:rate30m > 6
            and 60 * sum_over_time(pool:toktach_slo_misses:rate5m[6h]) >= 10
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: '{{ $labels.model }} is spending its {{ $labels.objective }} budget {{ $value | printf "%.1f" }} times too fast over the last six hours.'
            runbook: docs/runbooks.md#toktachsloslowburn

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
        # The hold outlasts the window, so that a short restart of the engine does not page.
        - alert: ToktachEngineUnreachable
          expr: |
            sum by (cluster, namespace, job, pool, instance) (rate(toktach_requests_total{outcome="unreachable"}[3m]))
            / sum by (cluster, namespace, job, pool, instance) (rate(toktach_requests_total[3m])) > 0.5
          for: 4m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.instance }} cannot reach its engine for {{ $value | humanizePercentage }} of requests."
            runbook: docs/runbooks.md#toktachengineunreachable
        # A target is known to be a sidecar by having exported toktach_build_info, whatever its job.
        - record: instance:toktach_sidecar:up
          expr: |
            up and on (cluster, namespace, job, instance) (
              toktach_build_info or last_over_time(instance:toktach_sidecar:up[1h])
            )
        - alert: ToktachSidecarDown
          expr: instance:toktach_sidecar:up == 0
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: "The sidecar {{ $labels.instance }} has not answered a scrape for three minutes, so it may not be passing traffic."
            runbook: docs/runbooks.md#toktachsidecardown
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
        # Short and abandoned replies have no speed by definition, so they are no blind spot.
        - alert: ToktachMeasurementsSkipped
          expr: |
            sum by (cluster, namespace, job, pool, model, reason) (
              rate(toktach_skipped_measurements_total{reason!~"too_few_tokens|incomplete"}[15m])
            )
            / ignoring (reason) group_left ()
            (sum by (cluster, namespace, job, pool, model) (rate(toktach_requests_total[15m])) > 0.01)
            > 0.25
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} lose a measurement: {{ $labels.reason }}."
            runbook: docs/runbooks.md#toktachmeasurementsskipped
        - alert: ToktachModelLabelOverflow
          expr: |
            sum by (cluster, namespace, job, pool) (rate(toktach_requests_total{model="__other__", outcome="ok"}[15m]))
            / sum by (cluster, namespace, job, pool) (rate(toktach_requests_total{outcome="ok"}[15m])) > 0.05
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $value | humanizePercentage }} of the answered requests of job {{ $labels.job }} are filed under the model __other__."
            runbook: docs/runbooks.md#toktachmodellabeloverflow
