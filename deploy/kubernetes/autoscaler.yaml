# Its metric comes from monitoring/adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fewstep
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fewstep}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: fewstep_queued_rows}
        # Set this to the evaluations that one pod runs in half a second.
        target: {type: AverageValue, averageValue: "1000"}
  behavior:
    scaleUp: # a new pod takes a while to start and compile, and the queue stays long until then
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
    scaleDown: # with enough pods the queue is nearly empty, which does not mean that most can go
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
