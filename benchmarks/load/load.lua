-- Send the HTTP requests in the files FOLDER/1 to FOLDER/COUNT in turn. Run it as: wrk ... -- FOLDER COUNT
local requests, turn = {}, 0

function init(args)
  for i = 1, tonumber(args[2]) do
    local file = assert(io.open(args[1] .. "/" .. i, "rb"))
    requests[i] = file:read("*a")
    file:close()
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"seconds": %f, "replies": %d, "refused": %d, "broken": %d, "p50_ms": %f, "p99_ms": %f}',
    summary.duration / 1e6, summary.requests, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
