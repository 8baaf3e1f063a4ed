# For .github/workflows/ in the repository of your policies, which this expects in the folder policies/.
# The runner needs berth, gh and jq, and must reach the hub. The secret is a kubeconfig for the account in role.yaml.
name: berth plan
on:
  pull_request:
    paths: [policies/**]
permissions:
  contents: read
  pull-requests: write
jobs:
  plan:
    # Code from a fork must not run where the hub can be reached.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Validate
        run: berth validate -R -f policies
      - name: Comment
        env:
          HUB_KUBECONFIG: ${{ secrets.BERTH_PLAN_KUBECONFIG }}
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          export KUBECONFIG="$RUNNER_TEMP/hub.kubeconfig"
          (umask 077 && printenv HUB_KUBECONFIG > "$KUBECONFIG")
          # The exit code 1 only says that something would change.
          berth plan --live --pods -R -f policies -o markdown > "$RUNNER_TEMP/plan.md" || [ $? = 1 ]
          gh pr comment "$PULL_REQUEST" --body-file "$RUNNER_TEMP/plan.md"
      - name: Fail if a pod would go Pending, or a cluster has not answered
        run: |
          export KUBECONFIG="$RUNNER_TEMP/hub.kubeconfig"
          berth plan --live --pods -R -f policies -o json > "$RUNNER_TEMP/plan.json" || [ $? = 1 ]
          jq -e '.preview | .counts.pending == 0 and .unanswered == 0' "$RUNNER_TEMP/plan.json"
