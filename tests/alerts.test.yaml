# For `promtool test rules`.
rule_files: [../manifests/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nodetend_findings{node="n1",check="disk.pressure",severity="critical"}', values: "0 1 0 1x40"}
      - {series: 'nodetend_findings{node="n2",check="disk.pressure",severity="info"}', values: "1x40"}
      - {series: 'nodetend_findings{node="n2",check="custom.raid",severity="warning"}', values: "0x10 1x30"}
      - {series: 'nodetend_check_status{node="n1",check="disk.taint",status="unknown"}', values: "1x40"}
      - {series: 'nodetend_repairs_total{node="n1",check="disk.pressure",outcome="repaired"}', values: "0+1x40"}
      - {series: 'nodetend_repairs_total{node="n2",check="kubelet.exec-start",outcome="rolled_back"}', values: "0x10 1x30"}
      - {series: 'nodetend_permission_errors{node="n1"}', values: "0x40"}
      - {series: 'nodetend_config_valid{node="n1"}', values: "1x20 0x20"}
      - {series: 'up{job="nodetend",node="n3"}', values: "1x20 0x20"}
    alert_rule_test:
      - {eval_time: 4m, alertname: NodetendProblem, exp_alerts: []}
      - {eval_time: 9m, alertname: NodetendRepairFailed, exp_alerts: []}
      - {eval_time: 25m, alertname: NodetendCannotCheck, exp_alerts: []}
      - {eval_time: 25m, alertname: NodetendSettingsInvalid, exp_alerts: []}
      - {eval_time: 25m, alertname: NodetendDown, exp_alerts: []}
      - eval_time: 35m
        alertname: NodetendProblem
        exp_alerts:
          - exp_labels: {node: n1, check: disk.pressure, severity: critical}
            exp_annotations:
              summary: disk.pressure fails on n1. The Node's conditions say why.
              runbook_url: docs/checks/disk.pressure.md
          - exp_labels: {node: n2, check: custom.raid, severity: warning}
            exp_annotations:
              summary: custom.raid fails on n2. The Node's conditions say why.
              runbook_url: docs/custom-checks.md
      - eval_time: 35m
        alertname: NodetendCannotCheck
        exp_alerts:
          - exp_labels: {node: n1, check: disk.taint, severity: info}
            exp_annotations: {summary: disk.taint cannot be made on n1., runbook_url: docs/checks/disk.taint.md}
      - eval_time: 35m
        alertname: NodetendRepairFailed
        exp_alerts:
          - exp_labels: {node: n2, check: kubelet.exec-start, outcome: rolled_back, severity: critical}
            exp_annotations:
              summary: A repair of kubelet.exec-start ended as rolled_back on n2, and is halted on all nodes.
              runbook_url: docs/repairs.md#fleet-limits
      - eval_time: 35m
        alertname: NodetendSettingsInvalid
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: The config, or an annotation or label of n1, has a mistake. The Node's Events say which.
              runbook_url: docs/repairs.md#permission
      - eval_time: 35m
        alertname: NodetendDown
        exp_alerts:
          - exp_labels: {node: n3, severity: warning}
            exp_annotations: {summary: The agent on n3 does not answer., runbook_url: docs/metrics.md}
  - interval: 1m
    input_series:
      - {series: 'nodetend_kernel_reports_total{node="n1",kind="panic"}', values: "0x9 _x10 1x80"}
      - {series: 'nodetend_kernel_reports_total{node="n2",kind="panic"}', values: "0x100"}
      - {series: 'nodetend_kernel_reports_total{node="n2",kind="oom-kill-by-limit"}', values: "0+1x100"}
    alert_rule_test:
      - {eval_time: 9m, alertname: NodetendKernelPanicked, exp_alerts: []}
      - eval_time: 25m
        alertname: NodetendKernelPanicked
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: The last boot of n1 ended in a crash. The Node's Events say why.
              runbook_url: docs/checks/kernel.crashes.md
      - {eval_time: 85m, alertname: NodetendKernelPanicked, exp_alerts: []}
  # A change of severity or a replaced agent pod does not interrupt the alert.
  - interval: 1m
    input_series:
      - {series: 'nodetend_findings{node="n1",check="disk.pressure",severity="warning"}', values: "1x9 0x9 1x9 0x9"}
      - {series: 'nodetend_findings{node="n1",check="disk.pressure",severity="critical"}', values: "0x9 1x9 0x19"}
      - {series: 'nodetend_findings{node="n2",check="host.pids",severity="warning",pod="old"}', values: "1x9 stale"}
      - {series: 'nodetend_findings{node="n2",check="host.pids",severity="warning",pod="new"}', values: "_x11 1x18 0x9"}
    promql_expr_test:
      - {eval_time: 1m, expr: &firing 'count by (node, severity) (ALERTS{alertname="NodetendProblem",alertstate="firing"})', exp_samples: []}
      - eval_time: 9m
        expr: *firing
        exp_samples: &warnings
          - {labels: '{node="n1",severity="warning"}', value: 1}
          - {labels: '{node="n2",severity="warning"}', value: 1}
      - eval_time: 10m
        expr: *firing
        exp_samples: &escalated
          - {labels: '{node="n1",severity="critical"}', value: 1}
          - {labels: '{node="n2",severity="warning"}', value: 1}
      - {eval_time: 11m, expr: *firing, exp_samples: *escalated}
      - {eval_time: 12m, expr: *firing, exp_samples: *escalated}
      - {eval_time: 20m, expr: *firing, exp_samples: *warnings}
      - {eval_time: 30m, expr: *firing, exp_samples: []}
  # A new agent's counter can be 1 at its first scrape, as after a rollback at boot. A scrape gap does not repeat an old event.
  - interval: 1m
    input_series:
      - {series: 'nodetend_repairs_total{node="n1",check="kubelet.service",outcome="rolled_back"}', values: "_x10 1x89 stale _x3 1x100"}
      - {series: 'nodetend_kernel_reports_total{node="n1",kind="panic"}', values: "1x99 stale _x3 1x100"}
    promql_expr_test:
      - eval_time: 12m
        expr: count(ALERTS{alertname="NodetendRepairFailed",alertstate="firing"})
        exp_samples: [{labels: "{}", value: 1}]
      - {eval_time: 80m, expr: ALERTS, exp_samples: []}
      - {eval_time: 161m, expr: ALERTS, exp_samples: []}
