# Prometheus rules that name their cluster, Placement, policy or Pause. They need a hub with --metrics-by-object.
groups:
  - name: berth-objects
    rules:
      - alert: BerthClusterLost
        expr: max by (managed_cluster) (berth_hub_cluster_state{state=~"Unknown|Unavailable|Tainted"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The cluster {{ $labels.managed_cluster }} is out of reach or unhealthy
          description: berth status {{ $labels.managed_cluster }} gives the cause.
      - alert: BerthPlacementNeedsAttention
        expr: max by (placement_namespace, placement, state) (berth_hub_placement_state{state!="Satisfied"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Placement {{ $labels.placement_namespace }}/{{ $labels.placement }} is {{ $labels.state }}
          description: berth explain placement {{ $labels.placement }} -n {{ $labels.placement_namespace }} says why.
      - alert: BerthPolicyNotServed
        expr: max by (kind, policy_namespace, policy) (berth_hub_policy_state{state="Refused"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.policy_namespace }}/{{ $labels.policy }} is not served
          description: Its condition Accepted names the cause and the fix.
      - alert: BerthPolicyHalted
        expr: max by (kind, policy_namespace, policy) (berth_hub_policy_halted) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.policy_namespace }}/{{ $labels.policy }} has halted its rollout
          description: berth rollout status {{ $labels.policy }} -n {{ $labels.policy_namespace }} names the clusters that failed.
      - alert: BerthPolicyBroken
        expr: max by (kind, policy_namespace, policy, managed_cluster, type) (berth_hub_policy_findings) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.managed_cluster }} has {{ $value }} findings of type {{ $labels.type }} under {{ $labels.policy_namespace }}/{{ $labels.policy }}"
          description: berth status {{ $labels.managed_cluster }} gives each reason and remedy.
      - alert: BerthPolicyNotSteering
        expr: max by (policy_namespace, policy, managed_cluster) (berth_hub_policy_findings{type="NotSteering"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} steers no new pod in {{ $labels.managed_cluster }}"
          description: berth status {{ $labels.managed_cluster }} gives the cause.
      - alert: BerthPolicyMoveFailed
        expr: max by (policy_namespace, policy, managed_cluster) (berth_hub_policy_findings{type="MoveFailed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A pod that {{ $labels.policy_namespace }}/{{ $labels.policy }} evicted in {{ $labels.managed_cluster }} had no Ready replacement in time
          description: berth status {{ $labels.managed_cluster }} names its workload.
      - alert: BerthPauseWithoutEnd
        expr: max by (pause) (berth_hub_endless_pause_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: The Pause {{ $labels.pause }} has applied for more than a day
          description: No pod is moved under it. Give it an end, or run berth resume {{ $labels.pause }}.
      - alert: BerthSeriesOmitted
        expr: max(berth_hub_series_omitted) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} series of findings are past the hub's limit"
          description: The least serious findings raise no alert of their own. berth status lists all of them.
