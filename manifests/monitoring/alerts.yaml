groups:
  - name: nodetend
    rules:
      # last_over_time bridges the replacement of an agent's pod.
      - record: node_check:nodetend_findings:max
        expr: max by (node, check) (last_over_time(nodetend_findings{severity=~"warning|critical"}[3m]))
      - alert: NodetendProblem
        # The finding's severity becomes the alert's. `for` would restart whenever that label changes, so the 2 minutes are in expr.
        expr: >-
          max by (node, check, severity) (last_over_time(nodetend_findings{severity=~"warning|critical"}[3m])) > 0
          and on (node, check) min_over_time(node_check:nodetend_findings:max[2m]) > 0
          and on (node, check) node_check:nodetend_findings:max offset 2m > 0
        annotations:
          summary: "{{ $labels.check }} fails on {{ $labels.node }}. The Node's conditions say why."
          runbook_url: 'docs/{{ if match "^custom[.]" $labels.check }}custom-checks{{ else }}checks/{{ $labels.check }}{{ end }}.md'
      - alert: NodetendCannotCheck
        expr: max by (node, check) (nodetend_check_status{status="unknown"}) == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.check }} cannot be made on {{ $labels.node }}."
          runbook_url: 'docs/{{ if match "^custom[.]" $labels.check }}custom-checks{{ else }}checks/{{ $labels.check }}{{ end }}.md'
      - alert: NodetendKernelPanicked
        # A panic leaves no finding, since the node has booted again. The counter is 1 for the whole of that boot.
        expr: >-
          max by (node) (nodetend_kernel_reports_total{kind="panic"}) > 0
          unless max by (node) (last_over_time(nodetend_kernel_reports_total{kind="panic"}[1d] offset 1h)) > 0
        labels: {severity: warning}
        annotations:
          summary: "The last boot of {{ $labels.node }} ended in a crash. The Node's Events say why."
          runbook_url: docs/checks/kernel.crashes.md
      - alert: NodetendRepairFailed
        # increase() misses a counter that is already 1 at its first scrape, as after a rollback at boot.
        expr: >-
          sum by (node, check, outcome) (increase(nodetend_repairs_total{outcome=~"rolled_back|failed|undo_failed"}[1h])) > 0
          or sum by (node, check, outcome) (nodetend_repairs_total{outcome=~"rolled_back|failed|undo_failed"} > 0
          unless last_over_time(nodetend_repairs_total{outcome=~"rolled_back|failed|undo_failed"}[1d] offset 1h)) > 0
        labels: {severity: critical}
        annotations:
          summary: "A repair of {{ $labels.check }} ended as {{ $labels.outcome }} on {{ $labels.node }}, and is halted on all nodes."
          runbook_url: docs/repairs.md#fleet-limits
      - alert: NodetendSettingsInvalid
        expr: max by (node) (nodetend_permission_errors + 1 - nodetend_config_valid) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The config, or an annotation or label of {{ $labels.node }}, has a mistake. The Node's Events say which."
          runbook_url: docs/repairs.md#permission
      - alert: NodetendDown
        expr: max by (node) (up{job="nodetend"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer."
          runbook_url: docs/metrics.md
