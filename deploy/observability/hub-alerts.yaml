# Prometheus rules for the management cluster. Every hub replica reports the whole fleet, hence the max().
groups:
  - name: berth-hub
    rules:
      - alert: BerthHubDown
        expr: absent(berth_hub_mass_loss)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Berth hub is scraped
          description: Nothing is scheduled or evicted. See the hub's pods. Agents keep steering new pods.
      - alert: BerthHubNoLeader
        expr: max(berth_leader and on (job, instance) berth_hub_mass_loss) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Berth hub replica leads
          description: Decisions and status stand still. See the hub's log and the Lease berth-hub.
      - alert: BerthHubNotReady
        expr: berth_ready == 0 and on (job, instance) berth_hub_mass_loss
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Berth hub {{ $labels.instance }} is not ready
          description: Its /readyz says what it waits for.
      - alert: BerthHubCacheStale
        expr: berth_cache_stale > 0 and on (job, instance) berth_hub_mass_loss
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The Berth hub {{ $labels.instance }} cannot watch {{ $labels.resource }}
          description: It serves no agent and decides nothing from that cache. Its log has the cause, such as a missing RBAC permission.
      - alert: BerthMassLoss
        expr: max(berth_hub_mass_loss) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A small fleet, or more than a third of a large one, has lost the hub
          description: No lost cluster is tainted meanwhile. Check the route to the hub's gateway.
      - alert: BerthClustersLost
        expr: sum(max by (state) (berth_hub_clusters{state=~"Unknown|Unavailable"})) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters are out of reach or unhealthy"
          description: They are tainted after --taint-after. berth status gives the cause.
      - alert: BerthClustersTainted
        expr: max(berth_hub_clusters{state="Tainted"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters have a health taint"
          description: They have left the Placements that do not tolerate it. See their agents' logs.
      - alert: BerthClustersNotJoined
        expr: max(berth_hub_clusters{state="Pending"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} clusters have never connected, or are not accepted"
          description: berth status names them. Install their agents, or run berth accept.
      - alert: BerthSecondAgent
        expr: max(berth_hub_second_agents) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters have a second agent with the same key"
          description: A cluster was copied with its agent's Secret, and the hub refuses one of the two. See berth status.
      - alert: BerthRemovalsHeld
        expr: max(berth_placement_removals_held) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The removal brake keeps clusters that Placements no longer select
          description: berth status names the Placements. Undo the change, or release the removals with berth approve.
      - alert: BerthWaitingForRoom
        expr: max(berth_placement_waiting_for_room) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Placements wait for a cluster with room"
          description: berth status shows the slots of each Footprint. Add nodes or clusters.
      - alert: BerthRolloutHalted
        expr: max(berth_hub_rollouts_halted) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} policies have halted their rollout"
          description: Their condition RolledOut names the clusters that failed. Fix or revert the policy.
      - alert: BerthPolicyRefused
        expr: max(berth_hub_policies{state="Refused"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} policies are not served"
          description: Their condition Accepted names the cause and the fix.
      - alert: BerthPolicyNonCompliant
        expr: max(berth_hub_policies{state="NonCompliant"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} policies are not complied with"
          description: Their status lists the clusters, and each ClusterReport the findings.
      - alert: BerthMoveFailed
        expr: max(berth_hub_moves{state="Failed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} evicted pods had no Ready replacement in time"
          description: See the findings of type MoveFailed in the ClusterReports.
      - alert: BerthPauseForgotten
        expr: max(berth_hub_pause_age_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: A Pause without an end has applied for more than a day
          description: No pod is moved under it. See `berth status`, and end it with `berth resume` or give it an end.
      - alert: BerthHistoryIncomplete
        expr: sum(increase(berth_hub_history_dropped_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The history has dropped entries
          description: "`berth history` says how many and why. The hub's log has each entry that reached the hub."
      - alert: BerthNotSteering
        expr: max(berth_hub_findings{type="NotSteering"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A cluster's API server does not reach its agent's webhook
          description: New pods there are not steered. See the findings of type NotSteering in the ClusterReports.
      - alert: BerthJoinsRefused
        expr: sum(increase(berth_hub_joins_refused_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: The hub keeps refusing joins
          description: An agent has a wrong or expired token, or someone is guessing.
      - alert: BerthPlacementWritesFailing
        expr: sum(rate(berth_placement_write_failures_total[5m])) > 0.1 * sum(rate(berth_placement_writes_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the scheduler's writes fail
          description: Decisions may be out of date. The leader's log has the API server's answers.
      - alert: BerthHubWebhookSlow
        expr: >-
          histogram_quantile(0.99, sum by (le, path) (
            rate(berth_webhook_duration_seconds_bucket[5m]) and on (job, instance) berth_hub_mass_loss)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hub's webhook {{ $labels.path }} is slow
          description: Requests to the API server wait for it. Check the hub's CPU.
