-- Every use of the shared store. Redis runs a script atomically, and each of these is brief.
--
-- KEYS: the four books below, then the keys of the sessions concerned.
-- ARGV: the operation, the idle limit in milliseconds, then the operation's own arguments.
--
-- A session is one range of bytes: its header, its lanes' records and its last reply. The range is
-- cut into pages. The first is the session's own key, and the others are KEY:1, KEY:2 and so on.
-- A span is an offset into the range and a length. A patch is a count, that many spans, and then
-- the bytes for them all. A step too large for one script first queues its patches in a list.
-- Its commit makes that list the session's journal, which anyone may then work off.

local expiries = KEYS[1] -- sorted set: session key, by the time it expires
local holdings = KEYS[2] -- hash: session key -> "<lanes> <model hash> <bytes>"
local counts = KEYS[3]   -- hash: "lanes", "bytes"; model hash -> live sessions pinned to it
local models = KEYS[4]   -- hash: model hash -> model file

local PAGE = 262080 -- With Redis's own header, just under 256 KiB.
local SPAN, SPAN_BYTES = '<I8I4', 12

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Fails wherever writes do, as on a demoted primary, whose data may also be old. It is left out
-- before real writes, because Redis lets a script that has written go on past its memory limit.
local function insist_on_writing()
  redis.call('DEL', 'believer:nothing')
end

local function keep(key)
  local expiry = now + tonumber(ARGV[2])
  redis.call('PEXPIREAT', key, expiry)
  redis.call('ZADD', expiries, expiry, key)
end

local function is_at(key, version)
  return redis.call('GETRANGE', key, 0, #version - 1) == version
end

-- Calls `visit` with a page's key, an offset into it and a length, for each piece of a span.
local function each_piece(key, offset, length, visit)
  while length > 0 do
    local page, within = math.floor(offset / PAGE), offset % PAGE
    local size = math.min(length, PAGE - within)
    visit(page == 0 and key or key .. ':' .. page, within, size)
    offset, length = offset + size, length - size
  end
end

local function apply(key, patch)
  local count = struct.unpack('<I4', patch)
  local from = 5 + count * SPAN_BYTES
  local function write(page, within, size)
    if page ~= key and within == 0 and redis.call('EXISTS', page) == 0 then
      redis.call('SETRANGE', page, PAGE - 1, '\0') -- A string that grows takes twice its size.
    end
    redis.call('SETRANGE', page, within, string.sub(patch, from, from + size - 1))
    from = from + size
  end
  for index = 0, count - 1 do
    local offset, length = struct.unpack(SPAN, patch, 5 + index * SPAN_BYTES)
    each_piece(key, offset, length, write)
  end
end

-- Format 1 was one string: 75 bytes as now, the length of the reply, the reply and the records.
local function upgrade(key)
  local old = redis.call('GET', key)
  local reply_bytes = #old >= 79 and struct.unpack('<I4', old, 76)
  if not reply_bytes or 79 + reply_bytes > #old then return end
  local new = table.concat({
    '\2\0', string.sub(old, 3, 79), struct.pack('<I8', #old - 79 - reply_bytes),
    string.sub(old, 80 + reply_bytes), string.sub(old, 80, 79 + reply_bytes),
  })
  redis.call('SET', key, string.sub(new, 1, PAGE), 'KEEPTTL')
  for page = 1, math.ceil(#new / PAGE) - 1 do
    redis.call('SET', key .. ':' .. page, string.sub(new, page * PAGE + 1, (page + 1) * PAGE))
  end
end

-- Returns how many keys it deleted.
local function release(key)
  local page = 1
  while redis.call('DEL', key .. ':' .. page) == 1 do page = page + 1 end
  redis.call('UNLINK', key .. ':journal')
  redis.call('ZREM', expiries, key)
  local holding = redis.call('HGET', holdings, key)
  if holding then
    local lanes, model, bytes = string.match(holding, '(%d+) (%x+) ?(%d*)')
    redis.call('HDEL', holdings, key)
    redis.call('HINCRBY', counts, 'lanes', '-' .. lanes)
    if bytes ~= '' then redis.call('HINCRBY', counts, 'bytes', '-' .. bytes) end
    if redis.call('HINCRBY', counts, model, -1) <= 0 then redis.call('HDEL', counts, model) end
  end
  return page
end

-- Redis expires each first page itself. This frees the rest, a bounded number at a time.
local function sweep()
  local deleted = 0
  for _, key in ipairs(redis.call('ZRANGE', expiries, '-inf', '(' .. now, 'BYSCORE', 'LIMIT', 0, 1024)) do
    redis.call('DEL', key)
    deleted = deleted + release(key)
    if deleted > 1024 then break end
  end
  local live = redis.call('HMGET', counts, 'lanes', 'bytes')
  return { redis.call('ZCARD', expiries), tonumber(live[1] or 0), tonumber(live[2] or 0) }
end

local operations = {}

function operations.sweep()
  insist_on_writing()
  return sweep()
end

function operations.add()
  local key, header, size, model, lanes, bytes = KEYS[5], unpack(ARGV, 3, 7)
  if redis.call('EXISTS', key) == 1 then return { 'added' } end -- The reply to a first try was lost.
  local live = sweep()
  for index, new in ipairs({ 1, lanes, bytes }) do
    if live[index] + new > tonumber(ARGV[7 + index]) then return { 'full', unpack(live) } end
  end
  if redis.call('HEXISTS', models, model) == 0 then return { 'no model' } end
  redis.call('SETRANGE', key, math.min(size, PAGE) - 1, '\0')
  redis.call('SETRANGE', key, 0, header)
  keep(key)
  redis.call('HSET', holdings, key, lanes .. ' ' .. model .. ' ' .. bytes)
  redis.call('HINCRBY', counts, 'lanes', lanes)
  redis.call('HINCRBY', counts, 'bytes', bytes)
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

-- The first bytes of each session: none if it is unknown, and 0 if it needs `settle` first.
function operations.peek()
  insist_on_writing()
  local found = {}
  for index = 1, #KEYS - 4 do
    local key = KEYS[4 + index]
    found[index] = redis.call('GETRANGE', key, 0, ARGV[3] - 1)
    if string.sub(found[index], 1, 2) == '\1\0' then
      upgrade(key)
      found[index] = redis.call('GETRANGE', key, 0, ARGV[3] - 1)
    elseif found[index] ~= '' and redis.call('EXISTS', key .. ':journal') == 1 then
      found[index] = 0
    end
  end
  return found
end

-- For each session, a version and spans. Gives their bytes, or 0 if the version has passed.
function operations.read()
  local found = {}
  for index = 1, #KEYS - 4 do
    local key, version, spans = KEYS[4 + index], ARGV[1 + 2 * index], ARGV[2 + 2 * index]
    found[index] = 0
    if is_at(key, version) then
      local pieces = {}
      local function read(page, within, size)
        pieces[#pieces + 1] = redis.call('GETRANGE', page, within, within + size - 1)
      end
      for from = 1, #spans, SPAN_BYTES do
        local offset, length = struct.unpack(SPAN, spans, from)
        each_piece(key, offset, length, read)
      end
      found[index] = table.concat(pieces)
    end
  end
  return found
end

-- Queues the patch with this index, once. A list that is never committed expires.
function operations.queue()
  local list = KEYS[5] .. ':' .. ARGV[3]
  if redis.call('LLEN', list) == tonumber(ARGV[4]) then redis.call('RPUSH', list, ARGV[5]) end
  return redis.call('PEXPIRE', list, 30000)
end

-- Compare-and-set. For each session, a version, a patch, and the name and length of a list or "".
function operations.commit()
  local applied = {}
  for index = 1, #KEYS - 4 do
    local key, version, patch, queued = KEYS[4 + index], unpack(ARGV, 3 * index, 3 * index + 2)
    local name, length = string.match(queued, '(%w+) (%d+)')
    local list = name and key .. ':' .. name
    applied[index] = 0
    if is_at(key, version) and (not list or redis.call('LLEN', list) == tonumber(length)) then
      apply(key, patch)
      keep(key)
      applied[index] = 1
      if list then
        redis.call('PERSIST', list)
        redis.call('RENAME', list, key .. ':journal')
      end
    elseif list then
      redis.call('UNLINK', list)
    end
  end
  return applied
end

-- Applies one patch of the journal, and says how many are left.
function operations.settle()
  local key, journal = KEYS[5], KEYS[5] .. ':journal'
  if redis.call('EXISTS', key) == 0 then return 0 end
  local patch = redis.call('LPOP', journal)
  if patch then apply(key, patch) end
  return redis.call('LLEN', journal)
end

function operations.remove()
  release(KEYS[5])
  return redis.call('DEL', KEYS[5])
end

return operations[ARGV[1]]()
