# Scrape every controller, standbys too: the rules rely on it to notice that none leads.
scrape_configs:
  - job_name: gpuscale
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # With `listen_token`:
    # authorization:
    #   credentials_file: /etc/prometheus/gpuscale-token

rule_files:
  - rules.yml
