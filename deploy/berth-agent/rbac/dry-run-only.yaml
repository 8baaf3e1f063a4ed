# Lets the agent create pods only as a dry run. It guards against a bug, and is no security boundary: the agent's
# webhook can change any targeted pod. AGENT_NAMESPACE stands for the agent's namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-agent-dry-run-only
  labels: {app.kubernetes.io/name: berth-agent, app.kubernetes.io/part-of: berth}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:AGENT_NAMESPACE:berth-agent'
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: Berth's agent may create a pod only as a dry run
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-agent-dry-run-only
  labels: {app.kubernetes.io/name: berth-agent, app.kubernetes.io/part-of: berth}
spec:
  policyName: berth-agent-dry-run-only
  validationActions: [Deny]
