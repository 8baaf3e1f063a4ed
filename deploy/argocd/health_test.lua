-- Runs the health check in $SCRIPT on each kind of status.
local function conditions(ready, stalled)
  return {{type = "Ready", status = ready, message = ""}, {type = "Stalled", status = stalled, message = ""}}
end
local cases = {
  {"Progressing"},
  {"Progressing", {observedGeneration = 2}},
  {"Progressing", {observedGeneration = 1, conditions = conditions("True", "False")}},
  {"Progressing", {observedGeneration = 2, conditions = conditions("False", "False")}},
  {"Healthy", {observedGeneration = 2, conditions = conditions("True", "False")}},
  {"Degraded", {observedGeneration = 2, conditions = conditions("False", "True")}},
}
for number, case in ipairs(cases) do
  local policy = {metadata = {generation = 2}, status = case[2]}
  local health = setfenv(assert(loadstring(os.getenv("SCRIPT"))), {obj = policy, ipairs = ipairs})()
  assert(health.status == case[1], ("case %d is %s, and not %s"):format(number, health.status, case[1]))
end
