-- One row for each acceptance of a request. A key reused after its window is a new generation.
CREATE TABLE delivery (
    id                  text COLLATE "C" NOT NULL,
    generation          text COLLATE "C" NOT NULL,
    tenant              text COLLATE "C" NOT NULL,
    idempotency_key     text COLLATE "C" NOT NULL,
    channel             text NOT NULL,
    priority            text NOT NULL,
    category            text,
    template            text,
    recipient_hash      text COLLATE "C" NOT NULL,
    status              text COLLATE "C" NOT NULL,
    waiting_for         text,
    run                 integer NOT NULL,
    attempts            integer NOT NULL,
    duplicates          integer NOT NULL,
    provider            text,
    provider_message_id text COLLATE "C",
    evidence            text,
    error_code          text,
    error_message       text,
    outbox_id           text COLLATE "C",  -- Null once the content is deleted.
    list_id             text COLLATE "C",
    list_line           integer,
    digest_id           text COLLATE "C",  -- The digest that speaks for it.
    cascade_recipients  text[],            -- The recipient hash of each step, if it has fallbacks.
    requested_at        timestamptz NOT NULL,
    accepted_at         timestamptz NOT NULL,
    updated_at          timestamptz NOT NULL,
    next_step_at        timestamptz,
    timer_at            timestamptz,       -- Its next step, where that is a timer.
    finished_at         timestamptz,
    timeline            jsonb NOT NULL,    -- What happened before a run's first attempt.
    snapshot            bytea NOT NULL,    -- The projector's own: the fold so far.
    PRIMARY KEY (id, generation),
    CONSTRAINT finished_exactly_when_final CHECK (
        (finished_at IS NULL) = (status IN ('pending', 'sending', 'failed', 'sent', 'in_doubt'))
    ),
    CONSTRAINT open_has_a_next_step CHECK ((finished_at IS NULL) = (next_step_at IS NOT NULL))
);
CREATE INDEX delivery_by_idempotency_key ON delivery (idempotency_key);
CREATE INDEX delivery_by_status ON delivery (status, tenant, accepted_at);
-- With the channel in it, a rare channel is found without reading the tenant's rows.
CREATE INDEX delivery_by_time ON delivery (tenant, accepted_at, channel);
CREATE INDEX delivery_by_recipient ON delivery (recipient_hash, accepted_at);
CREATE INDEX delivery_by_provider_message_id ON delivery (provider_message_id)
    WHERE provider_message_id IS NOT NULL;
CREATE INDEX delivery_by_list ON delivery (list_id, list_line) WHERE list_id IS NOT NULL;
CREATE INDEX delivery_by_timer ON delivery (timer_at) WHERE timer_at IS NOT NULL;
CREATE INDEX delivery_by_cascade_recipient ON delivery USING gin (cascade_recipients)
    WHERE cascade_recipients IS NOT NULL;

-- One row for each run that reached a provider. Retries reuse it.
CREATE TABLE delivery_attempt (
    delivery_id         text COLLATE "C" NOT NULL,
    generation          text COLLATE "C" NOT NULL,
    run                 integer NOT NULL,
    tenant              text NOT NULL,
    attempt_index       integer NOT NULL,
    status              text NOT NULL,
    provider            text,
    provider_message_id text,
    updated_at          timestamptz NOT NULL,
    status_timeline     jsonb NOT NULL,
    PRIMARY KEY (delivery_id, generation, run)
);

-- Addresses and content. The only table, beside `suppression`, that holds personal data.
CREATE TABLE outbox (
    id        text COLLATE "C" PRIMARY KEY,
    tenant    text NOT NULL,
    recipient text NOT NULL,
    subject   text,
    body      text,
    html      text,
    sender    text,
    reply_to  text,
    data      jsonb,
    metadata  jsonb,
    fallback  jsonb,  -- Each later step's channel, address and words.
    attachments jsonb  -- Names, types and sizes. The bytes stay in Kafka.
);

CREATE TABLE provider_receipt (
    tenant              text COLLATE "C" NOT NULL,
    provider            text COLLATE "C" NOT NULL,
    provider_message_id text COLLATE "C" NOT NULL,  -- Our reference, if the provider gave no id.
    status              text COLLATE "C" NOT NULL,
    provider_status     text NOT NULL,
    delivery_id         text COLLATE "C",           -- Null if it matched no notification.
    source              text NOT NULL,
    error_code          text,
    occurred_at         timestamptz,
    received_at         timestamptz NOT NULL,
    PRIMARY KEY (provider_message_id, provider, status, tenant)
);
CREATE INDEX provider_receipt_by_time ON provider_receipt (received_at);

CREATE TABLE suppression (
    recipient_hash text COLLATE "C" NOT NULL,
    reason         text NOT NULL,
    scope          text NOT NULL,  -- A channel, or 'all'.
    tenant         text COLLATE "C" NOT NULL,
    address        text COLLATE "C" NOT NULL,
    source         text NOT NULL,
    created_at     timestamptz NOT NULL,
    expires_at     timestamptz,
    category       text NOT NULL,  -- Of a preference. Otherwise empty.
    PRIMARY KEY (recipient_hash, reason, scope, category)
);
-- A URL or a token can be longer than an index entry may be.
CREATE INDEX suppression_by_address ON suppression (tenant, left(address, 200));

CREATE TABLE pause (
    key       text PRIMARY KEY,
    tenant    text,
    channel   text,
    provider  text,
    reason    text,
    paused_at timestamptz NOT NULL
);

CREATE TABLE list (
    id        text COLLATE "C" PRIMARY KEY,
    tenant    text COLLATE "C" NOT NULL,
    key       text NOT NULL,
    members   integer NOT NULL,
    sealed_at timestamptz NOT NULL
);
CREATE INDEX list_by_time ON list (tenant, sealed_at);

-- The members that never became notifications. The others are in `delivery`.
CREATE TABLE list_refusal (
    list_id       text COLLATE "C" NOT NULL,
    line          integer NOT NULL,
    error_code    text NOT NULL,
    error_message text NOT NULL,
    PRIMARY KEY (list_id, line)
);

CREATE TABLE rejection (
    topic           text COLLATE "C" NOT NULL,
    partition       integer NOT NULL,
    "offset"        bigint NOT NULL,
    tenant          text COLLATE "C",
    idempotency_key text COLLATE "C",
    code            text NOT NULL,
    field           text,
    message         text NOT NULL,
    rejected_at     timestamptz NOT NULL,
    PRIMARY KEY (topic, partition, "offset")
);
CREATE INDEX rejection_by_idempotency_key ON rejection (idempotency_key);
CREATE INDEX rejection_by_time ON rejection (rejected_at);
CREATE INDEX rejection_by_tenant ON rejection (tenant, rejected_at);

CREATE TABLE notification_audit (
    log_partition integer NOT NULL,
    log_offset    bigint NOT NULL,
    at            timestamptz NOT NULL,
    tenant        text COLLATE "C",
    event_type    text NOT NULL,
    actor         text NOT NULL,
    delivery_id   text COLLATE "C",
    details       jsonb NOT NULL,
    PRIMARY KEY (log_partition, log_offset)
);
CREATE INDEX notification_audit_by_time ON notification_audit (tenant, at);

-- How far each Kafka partition has been projected. It commits with the rows.
CREATE TABLE projector_offset (
    deployment  text NOT NULL,
    topic       text NOT NULL,
    partition   integer NOT NULL,
    next_offset bigint NOT NULL,
    PRIMARY KEY (topic, partition)
);
