# Values for the prometheus-adapter Helm chart, which offer each pod's queue to the autoscaler.
rules:
  custom:
    - seriesQuery: fewstep_queued_rows{namespace!="", pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
