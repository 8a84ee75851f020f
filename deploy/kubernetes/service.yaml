apiVersion: v1
kind: Service
metadata:
  name: fewstep
spec:
  selector: {app: fewstep}
  ports:
    - {name: http, port: 8000, targetPort: http}
