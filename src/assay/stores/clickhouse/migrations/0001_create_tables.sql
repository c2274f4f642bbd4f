-- There are no transactions here, so every statement must be safe to run twice, and at once.

CREATE TABLE IF NOT EXISTS assay_experiments (
    org LowCardinality(String), run_id String, version Int64, time Int64,
    eval LowCardinality(String), status LowCardinality(String), origin LowCardinality(String),
    code_version String, clean UInt8, dataset String, dataset_version String,
    evaluators_hash String, verdict LowCardinality(String), rescored_from String,
    run_name String, body String
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, run_id) SETTINGS index_granularity = 256;

CREATE TABLE IF NOT EXISTS assay_cases (
    org LowCardinality(String), run_id String, byte_offset Int64, version Int64,
    case_id String, body String,
    INDEX by_case case_id TYPE bloom_filter(0.001) GRANULARITY 1
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, run_id, byte_offset)
SETTINGS index_granularity = 1024;

CREATE TABLE IF NOT EXISTS assay_trials (
    org LowCardinality(String), run_id String, byte_offset Int64, version Int64, body String
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, run_id, byte_offset)
SETTINGS index_granularity = 1024;

CREATE TABLE IF NOT EXISTS assay_items (
    org LowCardinality(String), run_id String, case_offset Int64, repeat Int64, version Int64,
    trial_offset Int64, status LowCardinality(String), checks String, tags String, search String
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, run_id, case_offset, repeat);

-- Scores and traces are kept in time order, for paging. A revision at another time is therefore
-- another row: the ledgers find the rows that it supersedes, which are then marked `deleted`.

CREATE TABLE IF NOT EXISTS assay_scores (
    org LowCardinality(String), score_id String, version Int64, time Int64,
    name LowCardinality(String), value Nullable(Float64), passed Nullable(UInt8),
    rule LowCardinality(String), source LowCardinality(String), target LowCardinality(String),
    run_id String, trace_id String, case_id String, session_id String,
    evaluator_version LowCardinality(String), author String, run_name String, dataset String,
    body String, deleted UInt8 DEFAULT 0,
    INDEX by_id score_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_run run_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_run_name run_name TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_dataset dataset TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_name name TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_source source TYPE set(8) GRANULARITY 1
) ENGINE = ReplacingMergeTree(version, deleted) ORDER BY (org, time, score_id);

CREATE TABLE IF NOT EXISTS assay_scores_ledger (
    org LowCardinality(String), score_id String, time Int64, version Int64,
    rule LowCardinality(String), written DateTime64(6) DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, score_id, time)
SETTINGS index_granularity = 1024;

CREATE MATERIALIZED VIEW IF NOT EXISTS assay_scores_to_ledger TO assay_scores_ledger AS
SELECT org, score_id, time, version, rule FROM assay_scores WHERE deleted = 0;

CREATE TABLE IF NOT EXISTS assay_revisions (
    org LowCardinality(String), score_id String, time Int64, version Int64, body String
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, score_id, time);

CREATE TABLE IF NOT EXISTS assay_traces (
    org LowCardinality(String), trace_id String, version Int64, time Int64, attempt Int64,
    name String, role LowCardinality(String), run_id String, run_name String, dataset String,
    case_id String, session_id String, user_id String, body String, deleted UInt8 DEFAULT 0,
    INDEX by_id trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_run run_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_run_name run_name TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_dataset dataset TYPE bloom_filter(0.001) GRANULARITY 1
) ENGINE = ReplacingMergeTree(version, deleted) ORDER BY (org, time, trace_id);

CREATE TABLE IF NOT EXISTS assay_traces_ledger (
    org LowCardinality(String), trace_id String, time Int64, version Int64,
    written DateTime64(6) DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, trace_id, time)
SETTINGS index_granularity = 1024;

CREATE MATERIALIZED VIEW IF NOT EXISTS assay_traces_to_ledger TO assay_traces_ledger AS
SELECT org, trace_id, time, version FROM assay_traces WHERE deleted = 0;

CREATE TABLE IF NOT EXISTS assay_spans (
    org LowCardinality(String), trace_id String, op_id String, time Int64, version Int64,
    ordinal Int64, is_call UInt8, model LowCardinality(String), provider LowCardinality(String),
    user_id String, failed UInt8, duration_ms Float64, tokens_in Int64, tokens_out Int64,
    priced_usd Float64, unpriced UInt8, body String,
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_user user_id TYPE bloom_filter(0.001) GRANULARITY 1
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, time, trace_id, op_id);

CREATE TABLE IF NOT EXISTS assay_alignments (
    org LowCardinality(String), judge String, time Int64, judge_version String, version Int64,
    body String
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, judge, time, judge_version);

CREATE TABLE IF NOT EXISTS assay_cache (
    org LowCardinality(String), cache_key String, version Int64, body String
) ENGINE = ReplacingMergeTree(version) ORDER BY (org, cache_key)
SETTINGS index_granularity = 256;
