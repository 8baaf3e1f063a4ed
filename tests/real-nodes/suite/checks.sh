# shellcheck shell=bash
# Runs and counts checks. A check is a command that fails, and prints what it saw, if its claim is not true.
#
# Bash ignores `set -e` inside a check, so one that has several steps joins them with &&.

passed=0 failed=0

scenario() {
  printf '\n%s (at %s s)\n' "$1" "$SECONDS"
}

# check CLAIM COMMAND...
check() {
  local claim=$1 output
  shift
  if output=$(trap - ERR && "$@" 2>&1); then
    passed=$((passed + 1))
    echo "ok    $claim"
  else
    failed=$((failed + 1))
    printf 'FAIL  %s\n      %s\n' "$claim" "${output//$'\n'/$'\n'      }"
  fi
}

# Like `check`, for a claim without which the rest of the suite would only wait for its deadlines.
require() {
  local before=$failed
  check "$@"
  ((failed == before)) || exit 0
}

# prints EXPECTED COMMAND...: succeeds if the command does, and prints exactly that.
prints() {
  local expected=$1 output
  shift
  output=$("$@") && [[ $output == "$expected" ]] && return
  printf 'expected: %s\ngot:      %s\n' "$expected" "$output"
  return 1
}

# mentions TEXT PART...: succeeds if the text has every part, and no part is empty.
mentions() {
  local text=$1 part
  shift
  for part; do
    [[ -n $part && $text == *"$part"* ]] && continue
    printf 'no "%s" in: %s\n' "$part" "$text"
    return 1
  done
}

# Runs the manual's block of commands that holds this text.
run_from_the_manual() {
  awk -v text="$1" '/^```/ { if (index(block, text)) printf "%s", block; block = ""; next } { block = block $0 "\n" }' \
    docs/installation.md | bash -e
}

# Runs when the suite exits. An exit code other than 0 means that a step failed, which counts as a failed check.
summarize() {
  (($? == 0)) || failed=$((failed + 1))
  trap - ERR
  set +e
  if ((failed)); then
    echo
    kubectl get pods --all-namespaces --output wide
    kubectl get events --all-namespaces --field-selector type=Warning
    kubectl get clusterreports --output yaml
    kubectl --namespace berth-agent logs --selector app.kubernetes.io/name=berth-agent --tail 20
  fi
  printf '\n%s passed, %s failed\n' "$passed" "$failed"
  exit $((failed > 0))
}
