global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fewstep
    authorization:
      credentials_file: /tmp/fewstep-key
    static_configs:
      - targets: ["fewstep:8000"]
