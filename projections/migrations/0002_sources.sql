-- What the offsets of each projected topic refer to.
CREATE TABLE projector_topic (
    topic        text PRIMARY KEY,
    topic_id     text NOT NULL,  -- Kafka's. Empty from a broker that gives none.
    caught_up_at timestamptz,    -- No deletion from before this time has been missed.
    lost_until   timestamptz     -- It replaced another topic, and may lack records until this time.
);

-- Tenants whose records the projector has passed over. One that moves here must be filled in.
CREATE TABLE absent_tenant (
    tenant text COLLATE "C" PRIMARY KEY
);

-- A request topic that is made again uses its offsets again.
ALTER TABLE rejection
    DROP CONSTRAINT rejection_pkey,
    ADD PRIMARY KEY (topic, partition, "offset", rejected_at);
