# One case or more for each alert: series under which it fires, and series that come close and leave it silent.
# alerts.rs hands them to `promtool test rules`. Each series has a sample a minute, for two hours.
# `fires` has the labels of each alert, besides its severity.
- alert: BerthAgentDown
  when: {berth_hub_mass_loss: "0x120"}
  silent: {berth_agent_connected: "0x120"}
- alert: BerthAgentDisconnected
  when: {'berth_agent_connected{instance="a"}': "0x120"}
  silent: {'berth_agent_connected{instance="a"}': "0x120", 'berth_agent_connected{instance="b"}': "1x120"}
- alert: BerthAgentCannotLead
  when: {'berth_agent_lease_failing{instance="a"}': "1x120"}
  silent: {'berth_agent_lease_failing{instance="a"}': "1x120", 'berth_agent_lease_failing{instance="b"}': "0x120"}
- alert: BerthAgentCacheStale
  when: {'berth_cache_stale{instance="a",resource="pods"}': "1x120", 'berth_agent_connected{instance="a"}': "1x120"}
  fires: [{instance: a, resource: pods}]
  silent: {'berth_cache_stale{instance="hub"}': "1x120", 'berth_agent_connected{instance="a"}': "1x120"}
- alert: BerthAgentWebhookSlow
  when:
    'berth_webhook_duration_seconds_bucket{path="/pods",le="1"}': "0+9x120"
    'berth_webhook_duration_seconds_bucket{path="/pods",le="5"}': "0+10x120"
    'berth_webhook_duration_seconds_bucket{path="/pods",le="+Inf"}': "0+10x120"
  silent:
    'berth_webhook_duration_seconds_bucket{path="/pods",le="1"}': "0+999x120"
    'berth_webhook_duration_seconds_bucket{path="/pods",le="5"}': "0+1000x120"
    'berth_webhook_duration_seconds_bucket{path="/pods",le="+Inf"}': "0+1000x120"

- alert: BerthHubDown
  when: {berth_agent_connected: "1x120"}
  silent: {berth_hub_mass_loss: "0x120"}
- alert: BerthHubNoLeader
  when: {'berth_leader{instance="hub"}': "0x120", 'berth_leader{instance="agent"}': "1x120", 'berth_hub_mass_loss{instance="hub"}': "0x120"}
  silent: {'berth_leader{instance="hub"}': "1x120", 'berth_leader{instance="agent"}': "0x120", 'berth_hub_mass_loss{instance="hub"}': "0x120"}
- alert: BerthHubNotReady
  when: {'berth_ready{instance="hub"}': "0x120", 'berth_hub_mass_loss{instance="hub"}': "0x120"}
  fires: [{instance: hub}]
  silent: {'berth_ready{instance="agent"}': "0x120", 'berth_hub_mass_loss{instance="hub"}': "0x120"}
- alert: BerthHubCacheStale
  when: {'berth_cache_stale{instance="hub",resource="placements"}': "1x120", 'berth_hub_mass_loss{instance="hub"}': "0x120"}
  fires: [{instance: hub, resource: placements}]
  silent: {'berth_cache_stale{instance="agent"}': "1x120", 'berth_hub_mass_loss{instance="hub"}': "0x120"}
- alert: BerthMassLoss
  when: {'berth_hub_mass_loss{instance="a"}': "1x120", 'berth_hub_mass_loss{instance="b"}': "0x120"}
  silent: {berth_hub_mass_loss: "0x119 1"}
- alert: BerthClustersLost
  when: {'berth_hub_clusters{state="Unavailable"}': "1x120"}
  silent: {'berth_hub_clusters{state="Unknown"}': "0x118 3 3", 'berth_hub_clusters{state="Available"}': "9x120"}
- alert: BerthClustersTainted
  when: {'berth_hub_clusters{state="Tainted"}': "1x120"}
  silent: {'berth_hub_clusters{state="Tainted"}': "0x120", 'berth_hub_clusters{state="Unknown"}': "1x120"}
- alert: BerthClustersNotJoined
  when: {'berth_hub_clusters{state="Pending"}': "1x120"}
  silent: {'berth_hub_clusters{state="Pending"}': "0x69 1x50"}
- alert: BerthSecondAgent
  when: {berth_hub_second_agents: "1x120"}
  silent: {berth_hub_second_agents: "0x118 1 1"}
- alert: BerthRemovalsHeld
  when: {berth_placement_removals_held: "4x120"}
  silent: {berth_placement_removals_held: "4x119 0"}
- alert: BerthWaitingForRoom
  when: {berth_placement_waiting_for_room: "1x120"}
  silent: {berth_placement_waiting_for_room: "0x109 1x10"}
- alert: BerthRolloutHalted
  when: {berth_hub_rollouts_halted: "1x120"}
  silent: {berth_hub_rollouts_halted: "1x119 0"}
- alert: BerthPolicyRefused
  when: {'berth_hub_policies{state="Refused"}': "1x120"}
  silent: {'berth_hub_policies{state="Refused"}': "0x120", 'berth_hub_policies{state="NonCompliant"}': "1x120"}
- alert: BerthPolicyNonCompliant
  when: {'berth_hub_policies{state="NonCompliant"}': "1x120"}
  silent: {'berth_hub_policies{state="NonCompliant"}': "0x69 1x50"}
- alert: BerthMoveFailed
  when: {'berth_hub_moves{state="Failed"}': "1x120"}
  silent: {'berth_hub_moves{state="Failed"}': "0x120", 'berth_hub_moves{state="Moving"}': "1x120"}
- alert: BerthPauseForgotten
  when: {berth_hub_pause_age_seconds: "80000+60x120"}
  silent: {berth_hub_pause_age_seconds: "79000+60x120"}
- alert: BerthHistoryIncomplete
  when: {berth_hub_history_dropped_total: "0x99 2x20"}
  silent: {berth_hub_history_dropped_total: "0x19 2x100"}
- alert: BerthNotSteering
  when: {'berth_hub_findings{type="NotSteering"}': "1x120"}
  silent: {'berth_hub_findings{type="Misplaced"}': "1x120"}
- alert: BerthJoinsRefused
  when: {berth_hub_joins_refused_total: "0+1x120"}
  silent: {berth_hub_joins_refused_total: "0x114 5x5"}
- alert: BerthPlacementWritesFailing
  when: {berth_placement_write_failures_total: "0+2x120", berth_placement_writes_total: "0+10x120"}
  silent: {berth_placement_write_failures_total: "0+2x120", berth_placement_writes_total: "0+100x120"}
- alert: BerthHubWebhookSlow
  when:
    'berth_webhook_duration_seconds_bucket{instance="hub",path="/convert",le="1"}': "0+9x120"
    'berth_webhook_duration_seconds_bucket{instance="hub",path="/convert",le="5"}': "0+10x120"
    'berth_webhook_duration_seconds_bucket{instance="hub",path="/convert",le="+Inf"}': "0+10x120"
    'berth_hub_mass_loss{instance="hub"}': "0x120"
  fires: [{path: /convert}]
  silent:
    'berth_webhook_duration_seconds_bucket{instance="agent",path="/pods",le="1"}': "0+9x120"
    'berth_webhook_duration_seconds_bucket{instance="agent",path="/pods",le="5"}': "0+10x120"
    'berth_webhook_duration_seconds_bucket{instance="agent",path="/pods",le="+Inf"}': "0+10x120"
    'berth_hub_mass_loss{instance="hub"}': "0x120"

# A standing fault does not hide the next, two replicas raise one alert, and a taint does not end it.
- alert: BerthClusterLost
  when:
    'berth_hub_cluster_state{instance="a",managed_cluster="east",state="Unknown"}': "1x120"
    'berth_hub_cluster_state{instance="b",managed_cluster="east",state="Unknown"}': "1x120"
    'berth_hub_cluster_state{instance="a",managed_cluster="west",state="Unknown"}': "_x110 1x9 stale"
    'berth_hub_cluster_state{instance="a",managed_cluster="west",state="Tainted"}': "_x120 1"
  fires: [{managed_cluster: east}, {managed_cluster: west}]
  silent: {'berth_hub_cluster_state{managed_cluster="east",state="Available"}': "1x120"}
- alert: BerthPlacementNeedsAttention
  when: {'berth_hub_placement_state{placement_namespace="shop",placement="web",state="RemovalsHeld"}': "1x120"}
  fires: [{placement_namespace: shop, placement: web, state: RemovalsHeld}]
  silent: {'berth_hub_placement_state{placement_namespace="shop",placement="web",state="Satisfied"}': "1x120"}
- alert: BerthPolicyNotServed
  when: {'berth_hub_policy_state{kind="NodePlacement",policy_namespace="a",policy="infra",state="Refused"}': "1x120"}
  fires: [{kind: NodePlacement, policy_namespace: a, policy: infra}]
  silent: {'berth_hub_policy_state{kind="NodePlacement",policy_namespace="a",policy="infra",state="Unknown"}': "1x120"}
- alert: BerthPolicyHalted
  when: {'berth_hub_policy_halted{policy="infra"}': "1x120", 'berth_hub_policy_halted{policy="gpu"}': "0x120"}
  fires: [{policy: infra}]
  silent: {'berth_hub_policy_halted{policy="infra"}': "1x119 0"}
- alert: BerthPolicyBroken
  when:
    'berth_hub_policy_findings{policy="infra",managed_cluster="east",type="Misplaced"}': "2x120"
    'berth_hub_policy_findings{policy="infra",managed_cluster="west",type="Misplaced"}': "_x50 1x70"
  fires: [{policy: infra, managed_cluster: east, type: Misplaced}, {policy: infra, managed_cluster: west, type: Misplaced}]
  silent: {'berth_hub_policy_findings{policy="infra",managed_cluster="east",type="Misplaced"}': "_x70 2x50"}
- alert: BerthPolicyNotSteering
  when: {'berth_hub_policy_findings{policy="infra",managed_cluster="east",type="NotSteering"}': "1x120"}
  fires: [{policy: infra, managed_cluster: east}]
  silent: {'berth_hub_policy_findings{policy="infra",managed_cluster="east",type="Misplaced"}': "1x120"}
- alert: BerthPolicyMoveFailed
  when: {'berth_hub_policy_findings{policy="infra",managed_cluster="east",type="MoveFailed"}': "1x120"}
  fires: [{policy: infra, managed_cluster: east}]
  silent: {'berth_hub_policy_findings{policy="infra",managed_cluster="east",type="Misplaced"}': "1x120"}
- alert: BerthPauseWithoutEnd
  when: {'berth_hub_endless_pause_seconds{pause="old"}': "80000+60x120", 'berth_hub_endless_pause_seconds{pause="new"}': "0+60x120"}
  fires: [{pause: old}]
  silent: {'berth_hub_endless_pause_seconds{pause="new"}': "0+60x120"}
- alert: BerthSeriesOmitted
  when: {berth_hub_series_omitted: "7x120"}
  silent: {berth_hub_series_omitted: "0x120"}
