-- Times are seconds since 1970. An owner is a client's name, a hash of its token, or 'local'.

-- The public parameters of the manifest that the unfinished jobs were accepted under, as JSON.
CREATE TABLE offer (terms TEXT NOT NULL) STRICT;

CREATE TABLE keys (
    owner TEXT NOT NULL,
    digest TEXT NOT NULL,
    key_id TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (owner, digest),
    UNIQUE (owner, key_id)
) STRICT;

-- `received` bytes are on the disk. For keys, it reaches `length` only together with `digest`, once they are stored.
-- An id that starts with 'request_' is that of a request, whose row is deleted when it becomes a job.
CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    idempotency_key TEXT,
    metadata TEXT,
    length INTEGER NOT NULL,
    received INTEGER NOT NULL DEFAULT 0,
    digest TEXT,
    used_at INTEGER NOT NULL,
    UNIQUE (owner, idempotency_key),
    FOREIGN KEY (owner, digest) REFERENCES keys ON DELETE CASCADE
) STRICT;

-- `starts` counts the starts since the job last saved any work. `request_id` is that of the request's header.
-- `cache_bytes` is the size of a completed job's kept cache, or an upper estimate for an unfinished job that will keep one.
-- A follow-up has the request id of the turn before it as `after_request`, and the id of that turn's job as `parent`.
-- `followed_at` is when a follow-up to this job was last accepted or ended.
CREATE TABLE jobs (
    place INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    idempotency_key TEXT,
    request_digest TEXT NOT NULL,
    keys_digest TEXT NOT NULL,
    key_id TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    new_tokens INTEGER NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    tokens_done INTEGER NOT NULL DEFAULT 0,
    starts INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    created_at INTEGER NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    request_id TEXT,
    cache_bytes INTEGER,
    after_request TEXT,
    parent TEXT,
    followed_at INTEGER NOT NULL DEFAULT 0,
    UNIQUE (owner, idempotency_key)
) STRICT;

CREATE INDEX unfinished_jobs ON jobs (owner, keys_digest) WHERE ended_at IS NULL;
