# For a Prometheus without the operator. The alerts and the dashboard rely on the labels `job` and `node`.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: nodetend
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/name=nodetend}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
