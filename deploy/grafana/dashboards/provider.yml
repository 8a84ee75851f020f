apiVersion: 1

providers:
  - name: fewstep
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
