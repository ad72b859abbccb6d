-- Every write to the shared store. Redis runs a script atomically.
--
-- KEYS: the four books below, then the keys of the sessions concerned.
-- ARGV: the operation, the idle limit in milliseconds, then the operation's own arguments.

local expiries = KEYS[1] -- sorted set: session key, by the time it expires
local holdings = KEYS[2] -- hash: session key -> "<lanes> <model hash>"
local counts = KEYS[3]   -- hash: "lanes" -> live lanes; model hash -> live sessions pinned to it
local models = KEYS[4]   -- hash: model hash -> model file

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function write(key, dump)
  local expiry = now + tonumber(ARGV[2])
  redis.call('SET', key, dump, 'PXAT', expiry)
  redis.call('ZADD', expiries, expiry, key)
end

local function release(key)
  local holding = redis.call('HGET', holdings, key)
  redis.call('ZREM', expiries, key)
  if not holding then return end
  local lanes, model = string.match(holding, '(%d+) (%x+)')
  redis.call('HDEL', holdings, key)
  redis.call('HINCRBY', counts, 'lanes', -lanes)
  if redis.call('HINCRBY', counts, model, -1) <= 0 then redis.call('HDEL', counts, model) end
end

local operations = {}

-- Redis expires the sessions themselves. This returns what they held, a bounded number at a time.
function operations.sweep()
  for _, key in ipairs(redis.call('ZRANGE', expiries, '-inf', '(' .. now, 'BYSCORE', 'LIMIT', 0, 4096)) do
    release(key)
  end
  return { redis.call('ZCARD', expiries), tonumber(redis.call('HGET', counts, 'lanes') or 0) }
end

function operations.add()
  local key, dump, lanes, model = KEYS[5], ARGV[3], tonumber(ARGV[4]), ARGV[5]
  if redis.call('EXISTS', key) == 1 then return { 'added' } end -- The reply to a first try was lost.
  local live = operations.sweep()
  if live[1] >= tonumber(ARGV[6]) or live[2] + lanes > tonumber(ARGV[7]) then
    return { 'full', live[1], live[2] }
  end
  if redis.call('HEXISTS', models, model) == 0 then return { 'no model' } end
  write(key, dump)
  redis.call('HSET', holdings, key, lanes .. ' ' .. model)
  redis.call('HINCRBY', counts, 'lanes', lanes)
  redis.call('HINCRBY', counts, model, 1)
  return { 'added' }
end

-- Stores a model, in place of one that no live session is pinned to if the store is full.
function operations.publish()
  local model, content, limit = ARGV[3], ARGV[4], tonumber(ARGV[5])
  if redis.call('HEXISTS', models, model) == 1 then return 1 end
  for _, other in ipairs(redis.call('HKEYS', models)) do
    if redis.call('HLEN', models) >= limit and redis.call('HEXISTS', counts, other) == 0 then
      redis.call('HDEL', models, other)
    end
  end
  if redis.call('HLEN', models) >= limit then return 0 end
  redis.call('HSET', models, model, content)
  return 1
end

-- Compare-and-set: each session is replaced only if it still starts with the version given.
function operations.commit()
  local applied = {}
  for index = 1, #KEYS - 4 do
    local key, version, dump = KEYS[4 + index], ARGV[1 + 2 * index], ARGV[2 + 2 * index]
    applied[index] = 0
    if redis.call('GETRANGE', key, 0, #version - 1) == version then
      write(key, dump)
      applied[index] = 1
    end
  end
  return applied
end

function operations.remove()
  release(KEYS[5])
  return redis.call('DEL', KEYS[5])
end

return operations[ARGV[1]]()
