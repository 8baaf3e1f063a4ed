# Prometheus rules for a managed cluster's own Prometheus.
groups:
  - name: berth-agent
    rules:
      - alert: BerthAgentDown
        expr: absent(berth_agent_connected)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Berth agent is scraped
          description: New pods are created unsteered. See the agent's pods.
      - alert: BerthAgentDisconnected
        expr: max(berth_agent_connected) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The Berth agent has no stream to its hub
          description: It steers new pods but evicts nothing, and the hub will taint this cluster. Its log has the cause.
      - alert: BerthAgentCannotLead
        expr: min(berth_agent_lease_failing) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses the Berth agent's writes, or does not answer it
          description: It evicts nothing, and the hub will taint this cluster. Its log has the cause, such as a full etcd.
      - alert: BerthAgentCacheStale
        expr: berth_cache_stale > 0 and on (job, instance) berth_agent_connected
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The Berth agent {{ $labels.instance }} cannot watch {{ $labels.resource }}
          description: It evicts nothing and reports no compliance. Its log has the cause, such as a missing RBAC permission.
      - alert: BerthAgentWebhookSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(berth_webhook_duration_seconds_bucket{path="/pods"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Berth agent is slow to steer pods
          description: A pod that waits for too long is created unsteered. Check the agent's CPU and the API server.
