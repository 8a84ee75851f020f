groups:
  - name: fewstep
    rules:
      - alert: FewstepDown
        expr: (max(up{job="fewstep"}) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server can be scraped. None is running, or the key is wrong.

      - alert: FewstepFailing
        expr: |
          sum by (model) (rate(fewstep_requests_total{code=~"5.."}[5m]))
            / sum by (model) (rate(fewstep_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the requests for {{ $labels.model }} fail. The log says why.

      - alert: FewstepOverloaded
        expr: |
          sum(rate(fewstep_requests_total{code="429"}[5m])) / sum(rate(fewstep_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests find the queue full. Add replicas, or ask for fewer steps.

      - alert: FewstepQueueSlow
        expr: |
          histogram_quantile(
            0.95, sum by (le, model) (rate(fewstep_stage_duration_seconds_bucket{stage="queue"}[5m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests for {{ $labels.model }} wait more than a second to start.

      - alert: FewstepEngineRestarting
        expr: max by (instance, device) (increase(fewstep_engine_restarts_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: The engine on {{ $labels.device }} of {{ $labels.instance }} keeps being replaced.

      - alert: FewstepModelFileBroken
        expr: max by (model) (fewstep_model_file_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The file of {{ $labels.model }} cannot be served. /v1/models says why.
