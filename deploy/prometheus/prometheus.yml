global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sonolock
    static_configs:
      - targets: [sonolock:9464]
