apiVersion: apps/v1
kind: Deployment
metadata:
  name: fewstep
spec: # the autoscaler sets the replicas
  selector:
    matchLabels: {app: fewstep}
  template:
    metadata:
      labels: {app: fewstep}
    spec:
      enableServiceLinks: false # they would set FEWSTEP_PORT to tcp://…
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 50 # longer than preStop and shutdown_timeout together
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: fewstep
          image: registry.example.com/fewstep:cuda
          env:
            - name: FEWSTEP_API_KEY
              valueFrom:
                secretKeyRef: {name: fewstep, key: api-key}
            - {name: FEWSTEP_DEVICE, value: cuda} # so that it does not fall back to the CPU
            - {name: FEWSTEP_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
          startupProbe: # the port opens once the checkpoints have been read
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe: # not /readyz, since the server replaces a failed engine itself
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # SIGTERM closes the port at once, so the Service must drop the pod first
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}} # on disk: it holds a copy of each checkpoint, and compiled libraries
