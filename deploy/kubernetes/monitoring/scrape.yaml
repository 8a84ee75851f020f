# A job for the cluster's Prometheus, which must mount the Secret `fewstep` at the path below.
scrape_configs:
  - job_name: fewstep
    scrape_interval: 5s
    authorization:
      credentials_file: /etc/prometheus/secrets/fewstep/api-key
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [fewstep] # or a pod anywhere could take the label, and be sent the key
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app, __meta_kubernetes_pod_container_port_name]
        regex: fewstep;http
        action: keep
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
