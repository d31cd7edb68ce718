-- Token buckets and daily counts. One call serves a whole round, atomically, on Redis's clock.
-- A bucket is one number: the moment at which it was empty. A missing bucket is full.
local operation, namespace, partitions = ARGV[1], ARGV[2], tonumber(ARGV[3])
local argument = cjson.decode(ARGV[4])
local BY_CAP, BY_UNSEEDED_CAPS = -1, -2
local COUNT_LIFETIME = 3 * 86400

-- The partitions whose counts this Redis holds. A flush deletes the set, and a restart, which may
-- have lost the latest counts, changes its name.
local seeded_key
local function seeded()
  seeded_key = seeded_key
    or namespace .. 'seeded:' .. string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  return seeded_key
end

local function set_share(key, partition, count)
  redis.call('HSET', key, partition, count)
  redis.call('EXPIRE', key, COUNT_LIFETIME)
end

local function share_of(key, partition)
  return tonumber(redis.call('HGET', key, partition) or 0)
end

if operation == 'seed' then
  for partition, counts in pairs(argument.counts ~= 0 and argument.counts or {}) do
    for key, count in pairs(counts) do
      key = namespace .. key
      set_share(key, partition, math.max(count, share_of(key, partition)))
    end
    redis.call('SADD', seeded(), partition)
    redis.call('EXPIRE', seeded(), COUNT_LIFETIME)
  end
  for _, partition in ipairs(argument.owned) do
    if redis.call('SISMEMBER', seeded(), partition) == 0 then return 'false' end
  end
  return 'true'
end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function take(buckets, wanted, cap, spare)
  local levels, available = {}, #buckets > 0 and math.huge or wanted
  for index, bucket in ipairs(buckets) do
    local empty_at = tonumber(redis.call('GET', namespace .. bucket[1])) or -math.huge
    levels[index] = math.max(0, math.min(bucket[3], (now - empty_at + 1e-6) * bucket[2]))
      - bucket[4] -- The reserve, which this taker must leave.
    available = math.max(0, math.min(available, math.floor(levels[index])))
  end

  local count, limited_by, wait = math.min(wanted, available), cjson.null, 0
  for index, bucket in ipairs(buckets) do
    if levels[index] < wanted then
      local usable = bucket[3] - bucket[4]
      local worth_waking = math.max(1, math.min(wanted - count, math.floor(usable / 2)))
      local until_then = (worth_waking - (levels[index] - count)) / bucket[2]
      if limited_by == cjson.null or until_then > wait then
        limited_by, wait = index - 1, math.max(until_then, 0)
      end
    end
  end

  if cap ~= 0 then
    local key, partition, limit, counted, unused = namespace .. cap[1], unpack(cap, 2)
    local share = math.max(share_of(key, partition) - unused, counted)
    set_share(key, partition, share)
    local left = limit
    for _, other in ipairs(redis.call('HVALS', key)) do left = math.max(0, left - other) end
    if redis.call('SCARD', seeded()) < partitions then
      count, limited_by = 0, BY_UNSEEDED_CAPS
    elseif left < wanted and left <= count then
      count, limited_by = left, BY_CAP
    end
    set_share(key, partition, share + count)
  elseif limited_by == cjson.null then
    count = count + math.min(spare, math.floor((available - count) / 2))
  end

  for index, bucket in ipairs(count > 0 and buckets or {}) do
    local empty_at = now - (levels[index] + bucket[4] - count) / bucket[2]
    local full_in = math.ceil(1000 * bucket[3] / bucket[2]) + 1000
    redis.call('SET', namespace .. bucket[1], string.format('%.6f', empty_at), 'PX', full_in)
  end
  return {count, limited_by, math.ceil(wait * 1e6)}
end

local grants = {}
for index, ask in ipairs(argument) do grants[index] = take(unpack(ask)) end
return #grants > 0 and cjson.encode(grants) or '[]'
