-- Makes wrk cycle over the file "requests", each line of which is a path and a bearer token.
local prepared, turn = {}, 0

function init()
  for line in io.lines("requests") do
    local path, token = line:match("(%S+) (%S+)")
    prepared[#prepared + 1] = wrk.format("GET", path, { Authorization = "Bearer " .. token })
  end
end

function request()
  turn = turn % #prepared + 1
  return prepared[turn]
end

function done(summary, latency)
  local e = summary.errors
  local failed = e.connect + e.read + e.write + e.status + e.timeout
  print(string.format("%d %d %d %d %d", summary.requests, summary.duration, failed,
    latency:percentile(50), latency:percentile(99)))
end
