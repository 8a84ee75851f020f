# For `promtool test rules`. Series have a sample each minute.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: one server of two goes, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="fewstep", instance="a"}', values: 1x4 0x15}
      - {series: 'up{job="fewstep", instance="b"}', values: 1x9 0x10}
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - {alertname: FewstepDown, eval_time: 11m}
      - &down
        alertname: FewstepDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No server can be scraped. None is running, or the key is wrong.

  - name: no server is found
    interval: 1m
    alert_rule_test: [*down]

  - name: failures are a share of a model's requests on all replicas
    interval: 1m
    input_series:
      - {series: 'fewstep_requests_total{model="bad", code="200", replica="a"}', values: 0+94x20}
      - {series: 'fewstep_requests_total{model="bad", code="500", replica="a"}', values: 0+3x20}
      - {series: 'fewstep_requests_total{model="bad", code="504", replica="b"}', values: 0+3x20}
      - {series: 'fewstep_requests_total{model="good", code="200", replica="a"}', values: 0+50x20}
      - {series: 'fewstep_requests_total{model="good", code="422", replica="a"}', values: 0+46x20}
      - {series: 'fewstep_requests_total{model="good", code="500", replica="b"}', values: 0+4x20}
    alert_rule_test:
      - {alertname: FewstepFailing, eval_time: 4m}
      - alertname: FewstepFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations:
              summary: Over 5% of the requests for bad fail. The log says why.

  - name: refusals rise from 4% to 6%
    interval: 1m
    input_series:
      - {series: 'fewstep_requests_total{code="200", replica="a"}', values: 0+96x15 1534+94x15}
      - {series: 'fewstep_requests_total{code="429", replica="b"}', values: 0+4x15 66+6x15}
    alert_rule_test:
      - {alertname: FewstepOverloaded, eval_time: 21m}
      - alertname: FewstepOverloaded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5% of requests find the queue full. Add replicas, or ask for fewer steps.

  - name: a long wait counts, and a long computation does not
    interval: 1m
    input_series:
      - {series: 'fewstep_stage_duration_seconds_bucket{model="late", stage="queue", le="1"}', values: 0+94x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="late", stage="queue", le="5"}', values: 0+100x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="late", stage="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="long", stage="queue", le="1"}', values: 0+96x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="long", stage="queue", le="5"}', values: 0+100x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="long", stage="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="long", stage="compute", le="5"}', values: 0+100x20}
      - {series: 'fewstep_stage_duration_seconds_bucket{model="long", stage="compute", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: FewstepQueueSlow, eval_time: 9m}
      - alertname: FewstepQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: late}
            exp_annotations:
              summary: Over 5% of the requests for late wait more than a second to start.

  - name: a third restart in fifteen minutes
    interval: 1m
    input_series:
      - {series: 'fewstep_engine_restarts_total{instance="a", device="cuda:0"}', values: 0x15 1 2 2 2 3x20}
    alert_rule_test:
      - {alertname: FewstepEngineRestarting, eval_time: 19m}
      - alertname: FewstepEngineRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations:
              summary: The engine on cuda:0 of a keeps being replaced.
      - {alertname: FewstepEngineRestarting, eval_time: 40m}

  - name: a file stays broken on one replica, and another is mended
    interval: 1m
    input_series:
      - {series: 'fewstep_model_file_failed{model="broken", replica="a"}', values: 1x10}
      - {series: 'fewstep_model_file_failed{model="broken", replica="b"}', values: 0x10}
      - {series: 'fewstep_model_file_failed{model="mended", replica="a"}', values: 1x3 0x7}
    alert_rule_test:
      - {alertname: FewstepModelFileBroken, eval_time: 3m}
      - alertname: FewstepModelFileBroken
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: broken}
            exp_annotations:
              summary: The file of broken cannot be served. /v1/models says why.
