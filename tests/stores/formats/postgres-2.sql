CREATE FUNCTION public.assay_scores_count() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ DECLARE own_lane int = 0; BEGIN WHILE NOT pg_try_advisory_xact_lock(1634956153, own_lane) LOOP own_lane = own_lane + 1; END LOOP; IF TG_OP != 'INSERT' THEN INSERT INTO assay_scores_hourly AS kept SELECT org AS org, time - time % 3600000000 AS time, name AS name, source AS source, rule AS rule, own_lane AS lane, -sum((1)::numeric) AS row_count, -sum((coalesce(value, 0))::numeric) AS value, -sum((CAST(value IS NOT NULL AS int))::numeric) AS value_count, -sum((coalesce(passed, 0))::numeric) AS passed, -sum((CAST(passed IS NOT NULL AS int))::numeric) AS passed_count FROM gone WHERE run_id = '' AND trace_id != '' GROUP BY 1, 2, 3, 4, 5 ON CONFLICT (org, time, name, source, rule, lane) DO UPDATE SET row_count = kept.row_count + excluded.row_count, value = kept.value + excluded.value, value_count = kept.value_count + excluded.value_count, passed = kept.passed + excluded.passed, passed_count = kept.passed_count + excluded.passed_count; END IF; IF TG_OP != 'DELETE' THEN INSERT INTO assay_scores_hourly AS kept SELECT org AS org, time - time % 3600000000 AS time, name AS name, source AS source, rule AS rule, own_lane AS lane, sum((1)::numeric) AS row_count, sum((coalesce(value, 0))::numeric) AS value, sum((CAST(value IS NOT NULL AS int))::numeric) AS value_count, sum((coalesce(passed, 0))::numeric) AS passed, sum((CAST(passed IS NOT NULL AS int))::numeric) AS passed_count FROM come WHERE run_id = '' AND trace_id != '' GROUP BY 1, 2, 3, 4, 5 ON CONFLICT (org, time, name, source, rule, lane) DO UPDATE SET row_count = kept.row_count + excluded.row_count, value = kept.value + excluded.value, value_count = kept.value_count + excluded.value_count, passed = kept.passed + excluded.passed, passed_count = kept.passed_count + excluded.passed_count; END IF; RETURN NULL; END $$;
CREATE FUNCTION public.assay_spans_count() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ DECLARE own_lane int = 0; BEGIN WHILE NOT pg_try_advisory_xact_lock(1634956153, own_lane) LOOP own_lane = own_lane + 1; END LOOP; IF TG_OP != 'INSERT' THEN INSERT INTO assay_spans_hourly AS kept SELECT org AS org, time - time % 3600000000 AS time, model AS model, own_lane AS lane, -sum((1)::numeric) AS row_count, -sum((coalesce(tokens_in, 0))::numeric) AS tokens_in, -sum((CAST(tokens_in IS NOT NULL AS int))::numeric) AS tokens_in_count, -sum((coalesce(tokens_out, 0))::numeric) AS tokens_out, -sum((CAST(tokens_out IS NOT NULL AS int))::numeric) AS tokens_out_count, -sum((coalesce(priced_usd, 0))::numeric) AS priced_usd, -sum((CAST(priced_usd IS NOT NULL AS int))::numeric) AS priced_usd_count, -sum((coalesce(unpriced, 0))::numeric) AS unpriced, -sum((CAST(unpriced IS NOT NULL AS int))::numeric) AS unpriced_count FROM gone WHERE live = 1 AND is_call = 1 GROUP BY 1, 2, 3 ON CONFLICT (org, time, model, lane) DO UPDATE SET row_count = kept.row_count + excluded.row_count, tokens_in = kept.tokens_in + excluded.tokens_in, tokens_in_count = kept.tokens_in_count + excluded.tokens_in_count, tokens_out = kept.tokens_out + excluded.tokens_out, tokens_out_count = kept.tokens_out_count + excluded.tokens_out_count, priced_usd = kept.priced_usd + excluded.priced_usd, priced_usd_count = kept.priced_usd_count + excluded.priced_usd_count, unpriced = kept.unpriced + excluded.unpriced, unpriced_count = kept.unpriced_count + excluded.unpriced_count; END IF; IF TG_OP != 'DELETE' THEN INSERT INTO assay_spans_hourly AS kept SELECT org AS org, time - time % 3600000000 AS time, model AS model, own_lane AS lane, sum((1)::numeric) AS row_count, sum((coalesce(tokens_in, 0))::numeric) AS tokens_in, sum((CAST(tokens_in IS NOT NULL AS int))::numeric) AS tokens_in_count, sum((coalesce(tokens_out, 0))::numeric) AS tokens_out, sum((CAST(tokens_out IS NOT NULL AS int))::numeric) AS tokens_out_count, sum((coalesce(priced_usd, 0))::numeric) AS priced_usd, sum((CAST(priced_usd IS NOT NULL AS int))::numeric) AS priced_usd_count, sum((coalesce(unpriced, 0))::numeric) AS unpriced, sum((CAST(unpriced IS NOT NULL AS int))::numeric) AS unpriced_count FROM come WHERE live = 1 AND is_call = 1 GROUP BY 1, 2, 3 ON CONFLICT (org, time, model, lane) DO UPDATE SET row_count = kept.row_count + excluded.row_count, tokens_in = kept.tokens_in + excluded.tokens_in, tokens_in_count = kept.tokens_in_count + excluded.tokens_in_count, tokens_out = kept.tokens_out + excluded.tokens_out, tokens_out_count = kept.tokens_out_count + excluded.tokens_out_count, priced_usd = kept.priced_usd + excluded.priced_usd, priced_usd_count = kept.priced_usd_count + excluded.priced_usd_count, unpriced = kept.unpriced + excluded.unpriced, unpriced_count = kept.unpriced_count + excluded.unpriced_count; END IF; RETURN NULL; END $$;
CREATE FUNCTION public.assay_traces_count() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ DECLARE own_lane int = 0; BEGIN WHILE NOT pg_try_advisory_xact_lock(1634956153, own_lane) LOOP own_lane = own_lane + 1; END LOOP; IF TG_OP != 'INSERT' THEN INSERT INTO assay_traces_hourly AS kept SELECT org AS org, time - time % 3600000000 AS time, rough_ms AS rough_ms, own_lane AS lane, -sum((1)::numeric) AS row_count, -sum((coalesce(failed, 0))::numeric) AS failed, -sum((CAST(failed IS NOT NULL AS int))::numeric) AS failed_count FROM gone WHERE live = 1 GROUP BY 1, 2, 3 ON CONFLICT (org, time, rough_ms, lane) DO UPDATE SET row_count = kept.row_count + excluded.row_count, failed = kept.failed + excluded.failed, failed_count = kept.failed_count + excluded.failed_count; END IF; IF TG_OP != 'DELETE' THEN INSERT INTO assay_traces_hourly AS kept SELECT org AS org, time - time % 3600000000 AS time, rough_ms AS rough_ms, own_lane AS lane, sum((1)::numeric) AS row_count, sum((coalesce(failed, 0))::numeric) AS failed, sum((CAST(failed IS NOT NULL AS int))::numeric) AS failed_count FROM come WHERE live = 1 GROUP BY 1, 2, 3 ON CONFLICT (org, time, rough_ms, lane) DO UPDATE SET row_count = kept.row_count + excluded.row_count, failed = kept.failed + excluded.failed, failed_count = kept.failed_count + excluded.failed_count; END IF; RETURN NULL; END $$;
CREATE TABLE public.assay_alignments (
    org text NOT NULL COLLATE pg_catalog."C",
    judge text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    judge_version text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    body bytea
);
CREATE TABLE public.assay_arrivals (
    org text NOT NULL COLLATE pg_catalog."C",
    trace_id text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    "time" bigint
);
CREATE TABLE public.assay_cache (
    org text NOT NULL COLLATE pg_catalog."C",
    cache_key text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    body bytea
);
CREATE TABLE public.assay_cases (
    org text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    byte_offset bigint NOT NULL,
    version bigint,
    case_id text COLLATE pg_catalog."C",
    body bytea
);
CREATE TABLE public.assay_experiments (
    org text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    "time" bigint,
    eval text COLLATE pg_catalog."C",
    status text COLLATE pg_catalog."C",
    origin text COLLATE pg_catalog."C",
    code_version text COLLATE pg_catalog."C",
    clean smallint,
    dataset text COLLATE pg_catalog."C",
    dataset_version text COLLATE pg_catalog."C",
    evaluators_hash text COLLATE pg_catalog."C",
    verdict text COLLATE pg_catalog."C",
    rescored_from text COLLATE pg_catalog."C",
    run_name text COLLATE pg_catalog."C",
    body bytea
);
CREATE TABLE public.assay_items (
    org text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    case_offset bigint NOT NULL,
    repeat bigint NOT NULL,
    version bigint,
    trial_offset bigint,
    status text COLLATE pg_catalog."C",
    checks text COLLATE pg_catalog."C",
    tags text COLLATE pg_catalog."C",
    search text COLLATE pg_catalog."C"
);
CREATE TABLE public.assay_monitors (
    org text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    body bytea
);
CREATE TABLE public.assay_revisions (
    org text NOT NULL COLLATE pg_catalog."C",
    score_id text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    version bigint,
    body bytea
);
CREATE TABLE public.assay_scores (
    org text NOT NULL COLLATE pg_catalog."C",
    score_id text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    "time" bigint,
    name text COLLATE pg_catalog."C",
    value double precision,
    passed smallint,
    rule text COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C",
    target text COLLATE pg_catalog."C",
    run_id text COLLATE pg_catalog."C",
    trace_id text COLLATE pg_catalog."C",
    case_id text COLLATE pg_catalog."C",
    session_id text COLLATE pg_catalog."C",
    evaluator_version text COLLATE pg_catalog."C",
    author text COLLATE pg_catalog."C",
    run_name text COLLATE pg_catalog."C",
    dataset text COLLATE pg_catalog."C",
    body bytea
);
CREATE TABLE public.assay_scores_hourly (
    org text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    rule text NOT NULL COLLATE pg_catalog."C",
    lane integer NOT NULL,
    row_count numeric,
    value numeric,
    value_count numeric,
    passed numeric,
    passed_count numeric
);
CREATE TABLE public.assay_spans (
    org text NOT NULL COLLATE pg_catalog."C",
    trace_id text NOT NULL COLLATE pg_catalog."C",
    op_id text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    version bigint,
    ordinal bigint,
    is_call smallint,
    model text COLLATE pg_catalog."C",
    provider text COLLATE pg_catalog."C",
    user_id text COLLATE pg_catalog."C",
    failed smallint,
    duration_ms double precision,
    tokens_in bigint,
    tokens_out bigint,
    priced_usd double precision,
    unpriced smallint,
    body bytea,
    live smallint DEFAULT '0'::smallint
);
CREATE TABLE public.assay_spans_hourly (
    org text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    lane integer NOT NULL,
    row_count numeric,
    tokens_in numeric,
    tokens_in_count numeric,
    tokens_out numeric,
    tokens_out_count numeric,
    priced_usd numeric,
    priced_usd_count numeric,
    unpriced numeric,
    unpriced_count numeric
);
CREATE TABLE public.assay_store_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.assay_traces (
    org text NOT NULL COLLATE pg_catalog."C",
    trace_id text NOT NULL COLLATE pg_catalog."C",
    version bigint,
    "time" bigint,
    attempt bigint,
    name text COLLATE pg_catalog."C",
    role text COLLATE pg_catalog."C",
    run_id text COLLATE pg_catalog."C",
    run_name text COLLATE pg_catalog."C",
    dataset text COLLATE pg_catalog."C",
    case_id text COLLATE pg_catalog."C",
    session_id text COLLATE pg_catalog."C",
    user_id text COLLATE pg_catalog."C",
    body bytea,
    live smallint DEFAULT '0'::smallint,
    failed smallint DEFAULT '0'::smallint,
    rough_ms double precision DEFAULT '0'::double precision
);
CREATE TABLE public.assay_traces_hourly (
    org text NOT NULL COLLATE pg_catalog."C",
    "time" bigint NOT NULL,
    rough_ms double precision NOT NULL,
    lane integer NOT NULL,
    row_count numeric,
    failed numeric,
    failed_count numeric
);
CREATE TABLE public.assay_trials (
    org text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    byte_offset bigint NOT NULL,
    version bigint,
    body bytea
);
INSERT INTO public.assay_alignments VALUES ('local', 'polite', 1790000000000000, 'v1', 0, '\x7b226a75646765223a22706f6c697465222c2276657273696f6e223a227631222c226b61707061223a302e37352c226b617070615f6c6f223a6e756c6c2c226b617070615f6869223a6e756c6c2c22747275655f706f73697469766573223a33352c2266616c73655f706f73697469766573223a352c2266616c73655f6e6567617469766573223a352c22747275655f6e6567617469766573223a33352c2276616c696461746564223a747275652c2274696d657374616d70223a313739303030303030302e307d');
INSERT INTO public.assay_arrivals VALUES ('local', 'ingested', 1790000006000000, 1790000006000000);
INSERT INTO public.assay_cases VALUES ('local', 'run-1', 0, 0, 'a', '\x7b226964223a2261222c22696e707574223a2268656c6c6f222c22636173655f68617368223a2265663439373661613536363335636434227d');
INSERT INTO public.assay_cases VALUES ('local', 'run-1', 58, 0, 'b', '\x7b226964223a2262222c22696e707574223a2268656c6c6f222c22636173655f68617368223a2265663439373661613536363335636434227d');
INSERT INTO public.assay_experiments VALUES ('local', 'run-1', 0, 1790000000000000, 'replies', 'finished', 'run', '', 0, 'replies', '', '', 'pass', '', '', '\x7b22666f726d6174223a322c2272756e5f6964223a2272756e2d31222c226576616c223a227265706c696573222c22737461747573223a2266696e6973686564222c226f726967696e223a2272756e222c22737461727465645f6174223a313739303030303030302e302c2266696e69736865645f6174223a313739303030303030312e302c226c6162656c223a6e756c6c2c2276617269616e74223a6e756c6c2c2267726f7570223a6e756c6c2c2264617461736574223a227265706c696573222c2273656c656374696f6e223a7b7d2c2272657065617473223a312c22636c7573746572223a6e756c6c2c2273656564223a302c2272756c6573223a7b226d657472696373223a5b2270617373225d7d2c226d65617375726573223a7b22636865636b73223a7b7d2c22736c6963655f6279223a5b2274616773225d2c2274696d696e67223a6e756c6c7d2c2266696e6765727072696e74223a7b22636f64655f76657273696f6e223a6e756c6c2c2276657273696f6e5f6469727479223a6e756c6c2c226272616e6368223a6e756c6c2c22756e636f6d6d6974746564223a6e756c6c2c2267726170685f68617368223a22222c22636f6e6669675f68617368223a22222c226d6f64656c73223a5b5d2c22656e64706f696e7473223a6e756c6c2c22757365725f76657273696f6e223a6e756c6c2c22646174617365745f76657273696f6e223a22222c226576616c7561746f7273223a7b226578616374223a227631227d2c226576616c7561746f72735f68617368223a22222c226d61795f6472696674223a5b5d2c22636865636b5f696e70757473223a7b7d2c2261737361795f76657273696f6e223a22222c22686173685f7265766973696f6e223a307d2c22626173656c696e65223a6e756c6c2c2268656c645f6761696e73223a7b7d2c22626173656c696e655f6a756467696e67223a7b7d2c2272756e735f626173656c696e65223a66616c73652c22646f75627473223a5b5d2c22657874656e6473223a6e756c6c2c226d6164655f666f72223a6e756c6c2c22726573636f7265645f66726f6d223a6e756c6c2c227265706c6179223a6e756c6c2c226f7074696f6e73223a7b7d2c2263617665617473223a5b5d2c226d65746164617461223a7b7d2c2273756d6d617279223a7b226361736573223a322c22747269616c73223a322c22706c616e6e6564223a322c22706173736564223a312c226661696c6564223a312c226572726f726564223a302c22706173735f72617465223a302e352c22636865636b73223a7b7d2c226d656469616e5f6d73223a352e302c227039355f6d73223a352e307d2c226d657472696373223a7b7d2c22736c69636573223a7b7d2c22636c617373696669636174696f6e73223a7b7d2c2272656c696162696c697479223a6e756c6c2c22636f6d70617269736f6e223a6e756c6c2c2267617465223a7b2276657264696374223a2270617373222c22657869745f636f6465223a302c22726561736f6e73223a5b5d2c22616c65727473223a5b5d7d2c22636f7374223a7b2273797374656d5f757364223a6e756c6c2c226a75646765735f757364223a6e756c6c2c2273797374656d223a7b7d2c226a7564676573223a7b7d2c22757365725f757364223a302e302c2275736572223a7b7d2c22757365725f6d73223a302e307d2c226a7564676573223a7b7d2c2273746f707065645f6561726c79223a6e756c6c2c2272657472696573223a302c227761726e696e6773223a5b5d7d');
INSERT INTO public.assay_items VALUES ('local', 'run-1', 0, 0, 0, 0, 'pass', '
["exact","pass"]
', '', 'a
hello

é');
INSERT INTO public.assay_items VALUES ('local', 'run-1', 58, 0, 0, 404, 'fail', '
["exact","fail"]
', '', 'b
hello

no');
INSERT INTO public.assay_monitors VALUES ('local', 'live', 3, '\x7b226e616d65223a226c697665222c22706f736974696f6e223a5b313739303030303030303030303030302c22696e676573746564225d2c227465726d223a332c226c6173745f7365656e223a313739303030303030302e302c22747261636573223a312c22636865636b73223a7b22706f6c697465223a7b2272617465223a7b7d2c22706173736564223a317d7d2c22746f646179223a7b226e756d626572223a302c227370656e745f757364223a302e302c22756e6a7564676564223a302c226761746865726564223a307d7d');
INSERT INTO public.assay_revisions VALUES ('local', '2a6ca8e3604d95a7d495d8bdf49e2b90', 1790000005000000, 0, '\x7b226e616d65223a226578616374222c2276616c7565223a312e302c22706173736564223a747275652c22646174615f74797065223a22626f6f6c65616e222c22736f75726365223a2268756d616e222c22746172676574223a226974656d222c2274726163655f6964223a2272756e2d312f622330222c2272756e5f6964223a2272756e2d31222c2263617365223a2262222c2274696d657374616d70223a313739303030303030352e307d');
INSERT INTO public.assay_scores VALUES ('local', '2a6ca8e329faf9c7f358368bc55ce75a', 1790000000000000, 1790000000000000, 'exact', 1, 1, '', 'code', 'item', 'run-1', 'run-1/a#0', 'a', '', 'v1', '', '', 'replies', '\x7b226e616d65223a226578616374222c2276616c7565223a312e302c22706173736564223a747275652c22646174615f74797065223a22626f6f6c65616e222c22746172676574223a226974656d222c2274726163655f6964223a2272756e2d312f612330222c2272756e5f6964223a2272756e2d31222c2263617365223a2261222c226576616c7561746f725f76657273696f6e223a227631222c2264617461736574223a227265706c696573222c2274696d657374616d70223a313739303030303030302e307d');
INSERT INTO public.assay_scores VALUES ('local', '2a6ca8e39d9c882b77474170400033df', 1790000000000000, 1790000000000000, 'exact', 0, 0, '', 'code', 'item', 'run-1', 'run-1/b#0', 'b', '', 'v1', '', '', 'replies', '\x7b226e616d65223a226578616374222c2276616c7565223a302e302c22706173736564223a66616c73652c22646174615f74797065223a22626f6f6c65616e222c22746172676574223a226974656d222c2274726163655f6964223a2272756e2d312f622330222c2272756e5f6964223a2272756e2d31222c2263617365223a2262222c226576616c7561746f725f76657273696f6e223a227631222c2264617461736574223a227265706c696573222c2274696d657374616d70223a313739303030303030302e307d');
INSERT INTO public.assay_scores VALUES ('local', '2a6ca8e3604d95a7d495d8bdf49e2b90', 1790000005000000, 1790000005000000, 'exact', 1, 1, '', 'human', 'item', 'run-1', 'run-1/b#0', 'b', '', '', '', '', '', '\x7b226e616d65223a226578616374222c2276616c7565223a312e302c22706173736564223a747275652c22646174615f74797065223a22626f6f6c65616e222c22736f75726365223a2268756d616e222c22746172676574223a226974656d222c2274726163655f6964223a2272756e2d312f622330222c2272756e5f6964223a2272756e2d31222c2263617365223a2262222c2274696d657374616d70223a313739303030303030352e307d');
INSERT INTO public.assay_spans VALUES ('local', 'run-1/a#0', 'ask', 1790000000000000, 0, 0, 1, 'small', 'openai', '', 0, 10, 100, 20, 0.25, 0, '\x7b2274726163655f6964223a2272756e2d312f612330222c227370616e223a7b226f705f6964223a2261736b222c226f705f6e616d65223a2261736b222c226f705f66756c6c5f6e616d65223a2261736b222c226f705f74797065223a226c6c6d222c227374617274223a313739303030303030302e302c226475726174696f6e5f6d73223a31302e302c226d6f64656c223a22736d616c6c222c2270726f7669646572223a226f70656e6169222c227573616765223a7b2263616c6c73223a312c22746f6b656e735f696e223a3130302c22746f6b656e735f6f7574223a32302c227072696365645f757364223a302e32357d7d7d', 0);
INSERT INTO public.assay_spans VALUES ('local', 'ingested', 'chat', 1790000000000000, 0, 0, 0, '', '', '', 0, 10, 0, 0, 0, 0, '\x7b2274726163655f6964223a22696e676573746564222c227370616e223a7b226f705f6964223a2263686174222c226f705f6e616d65223a2263686174222c226f705f66756c6c5f6e616d65223a2263686174222c226f705f74797065223a226f70222c227374617274223a313739303030303030302e302c226475726174696f6e5f6d73223a31302e307d7d', 1);
INSERT INTO public.assay_store_version VALUES ('0002');
INSERT INTO public.assay_traces VALUES ('local', 'run-1/a#0', 0, 1790000000000000, 0, 'replies', 'system', 'run-1', '', 'replies', 'a', '', '', '\x7b2274726163655f6964223a2272756e2d312f612330222c2274696d657374616d70223a313739303030303030302e302c226e616d65223a227265706c696573222c22696e707574223a2268656c6c6f222c226f7574707574223a22c3a95c7530303030222c226475726174696f6e5f6d73223a352e302c226d6f64656c223a22736d616c6c222c2272756e5f6964223a2272756e2d31222c2264617461736574223a227265706c696573222c2263617365223a2261227d', 0, 0, 0);
INSERT INTO public.assay_traces VALUES ('local', 'run-1/b#0', 0, 1790000000000000, 0, 'replies', 'system', 'run-1', '', 'replies', 'b', '', '', '\x7b2274726163655f6964223a2272756e2d312f622330222c2274696d657374616d70223a313739303030303030302e302c226e616d65223a227265706c696573222c22696e707574223a2268656c6c6f222c226f7574707574223a226e6f222c226475726174696f6e5f6d73223a352e302c2272756e5f6964223a2272756e2d31222c2264617461736574223a227265706c696573222c2263617365223a2262227d', 0, 0, 0);
INSERT INTO public.assay_traces VALUES ('local', 'ingested', 1790000000000000, 1790000000000000, 0, 'chat', 'system', '', '', '', '', '', '', '\x7b2274726163655f6964223a22696e676573746564222c2274696d657374616d70223a313739303030303030302e302c226e616d65223a2263686174227d', 1, 0, 0);
INSERT INTO public.assay_traces_hourly VALUES ('local', 1789999200000000, 0, 0, 1, 0, 1);
INSERT INTO public.assay_trials VALUES ('local', 'run-1', 0, 0, '\x7b2263617365223a2261222c22726570656174223a302c22636173655f68617368223a2265663439373661613536363335636434222c22737461747573223a2270617373222c227374617274223a313739303030303030302e302c226475726174696f6e5f6d73223a352e302c226f7574707574223a22c3a95c7530303030222c22636865636b73223a7b226578616374223a7b22737461747573223a2270617373222c2273636f7265223a312e307d7d2c227370616e73223a5b7b226f705f6964223a2261736b222c226f705f6e616d65223a2261736b222c226f705f66756c6c5f6e616d65223a2261736b222c226f705f74797065223a226c6c6d222c227374617274223a313739303030303030302e302c226475726174696f6e5f6d73223a31302e302c226d6f64656c223a22736d616c6c222c2270726f7669646572223a226f70656e6169222c227573616765223a7b2263616c6c73223a312c22746f6b656e735f696e223a3130302c22746f6b656e735f6f7574223a32302c227072696365645f757364223a302e32357d7d5d7d');
INSERT INTO public.assay_trials VALUES ('local', 'run-1', 404, 0, '\x7b2263617365223a2262222c22726570656174223a302c22636173655f68617368223a2265663439373661613536363335636434222c22737461747573223a226661696c222c227374617274223a313739303030303030302e302c226475726174696f6e5f6d73223a352e302c226f7574707574223a226e6f222c22636865636b73223a7b226578616374223a7b22737461747573223a226661696c222c2273636f7265223a302e307d7d7d');
ALTER TABLE ONLY public.assay_alignments
    ADD CONSTRAINT assay_alignments_pkey PRIMARY KEY (org, judge, "time", judge_version);
ALTER TABLE ONLY public.assay_arrivals
    ADD CONSTRAINT assay_arrivals_pkey PRIMARY KEY (org, trace_id);
ALTER TABLE ONLY public.assay_cache
    ADD CONSTRAINT assay_cache_pkey PRIMARY KEY (org, cache_key);
ALTER TABLE ONLY public.assay_cases
    ADD CONSTRAINT assay_cases_pkey PRIMARY KEY (org, run_id, byte_offset);
ALTER TABLE ONLY public.assay_experiments
    ADD CONSTRAINT assay_experiments_pkey PRIMARY KEY (org, run_id);
ALTER TABLE ONLY public.assay_items
    ADD CONSTRAINT assay_items_pkey PRIMARY KEY (org, run_id, case_offset, repeat);
ALTER TABLE ONLY public.assay_monitors
    ADD CONSTRAINT assay_monitors_pkey PRIMARY KEY (org, name);
ALTER TABLE ONLY public.assay_revisions
    ADD CONSTRAINT assay_revisions_pkey PRIMARY KEY (org, score_id, "time");
ALTER TABLE ONLY public.assay_scores_hourly
    ADD CONSTRAINT assay_scores_hourly_pkey PRIMARY KEY (org, "time", name, source, rule, lane);
ALTER TABLE ONLY public.assay_scores
    ADD CONSTRAINT assay_scores_pkey PRIMARY KEY (org, score_id);
ALTER TABLE ONLY public.assay_spans_hourly
    ADD CONSTRAINT assay_spans_hourly_pkey PRIMARY KEY (org, "time", model, lane);
ALTER TABLE ONLY public.assay_spans
    ADD CONSTRAINT assay_spans_pkey PRIMARY KEY (org, trace_id, op_id, "time");
ALTER TABLE ONLY public.assay_store_version
    ADD CONSTRAINT assay_store_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.assay_traces_hourly
    ADD CONSTRAINT assay_traces_hourly_pkey PRIMARY KEY (org, "time", rough_ms, lane);
ALTER TABLE ONLY public.assay_traces
    ADD CONSTRAINT assay_traces_pkey PRIMARY KEY (org, trace_id);
ALTER TABLE ONLY public.assay_trials
    ADD CONSTRAINT assay_trials_pkey PRIMARY KEY (org, run_id, byte_offset);
CREATE INDEX assay_arrivals_by_time ON public.assay_arrivals USING btree (org, "time", trace_id);
CREATE INDEX assay_cases_by_id ON public.assay_cases USING btree (org, run_id, case_id, byte_offset);
CREATE INDEX assay_experiments_by_commit ON public.assay_experiments USING btree (org, code_version, "time", run_id);
CREATE INDEX assay_experiments_by_eval ON public.assay_experiments USING btree (org, eval, "time", run_id);
CREATE INDEX assay_experiments_by_time ON public.assay_experiments USING btree (org, "time", run_id);
CREATE INDEX assay_items_by_status ON public.assay_items USING btree (org, run_id, case_offset, repeat, status);
CREATE INDEX assay_scores_by_dataset ON public.assay_scores USING btree (org, dataset, "time", score_id) WHERE (dataset <> ''::text);
CREATE INDEX assay_scores_by_expiry ON public.assay_scores USING btree (org, "time") WHERE (rule <> ''::text);
CREATE INDEX assay_scores_by_failure ON public.assay_scores USING btree (org, "time", score_id, name) WHERE (passed = 0);
CREATE INDEX assay_scores_by_name ON public.assay_scores USING btree (org, name, "time", score_id, value, passed, rule);
CREATE INDEX assay_scores_by_people ON public.assay_scores USING btree (org, source, "time", score_id) WHERE (source = 'human'::text);
CREATE INDEX assay_scores_by_run_id ON public.assay_scores USING btree (org, run_id, "time", score_id) WHERE (run_id <> ''::text);
CREATE INDEX assay_scores_by_run_name ON public.assay_scores USING btree (org, run_name, "time", score_id) WHERE (run_name <> ''::text);
CREATE INDEX assay_scores_by_time ON public.assay_scores USING btree (org, "time", score_id, name, value, passed, rule);
CREATE INDEX assay_scores_by_trace_id ON public.assay_scores USING btree (org, trace_id, "time", score_id) WHERE (trace_id <> ''::text);
CREATE INDEX assay_spans_by_model ON public.assay_spans USING btree (org, model, "time") WHERE (is_call = 1);
CREATE INDEX assay_spans_by_time ON public.assay_spans USING btree (org, "time", trace_id, op_id) WHERE (is_call = 1);
CREATE INDEX assay_spans_by_user_id ON public.assay_spans USING btree (org, user_id, "time") WHERE (is_call = 1);
CREATE INDEX assay_traces_by_dataset ON public.assay_traces USING btree (org, dataset, "time", trace_id) WHERE (dataset <> ''::text);
CREATE INDEX assay_traces_by_failure ON public.assay_traces USING btree (org, "time", trace_id) WHERE (failed = 1);
CREATE INDEX assay_traces_by_liveness ON public.assay_traces USING btree (org, "time", trace_id) WHERE (live = 1);
CREATE INDEX assay_traces_by_name ON public.assay_traces USING btree (org, name, "time", trace_id) WHERE (live = 1);
CREATE INDEX assay_traces_by_run_id ON public.assay_traces USING btree (org, run_id, "time", trace_id) WHERE (run_id <> ''::text);
CREATE INDEX assay_traces_by_run_name ON public.assay_traces USING btree (org, run_name, "time", trace_id) WHERE (run_name <> ''::text);
CREATE INDEX assay_traces_by_session_id ON public.assay_traces USING btree (org, session_id, "time", trace_id) WHERE (session_id <> ''::text);
CREATE INDEX assay_traces_by_time ON public.assay_traces USING btree (org, "time", trace_id);
CREATE INDEX assay_traces_by_user_id ON public.assay_traces USING btree (org, user_id, "time", trace_id) WHERE (user_id <> ''::text);
CREATE TRIGGER assay_scores_on_delete AFTER DELETE ON public.assay_scores REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION public.assay_scores_count();
CREATE TRIGGER assay_scores_on_insert AFTER INSERT ON public.assay_scores REFERENCING NEW TABLE AS come FOR EACH STATEMENT EXECUTE FUNCTION public.assay_scores_count();
CREATE TRIGGER assay_scores_on_update AFTER UPDATE ON public.assay_scores REFERENCING OLD TABLE AS gone NEW TABLE AS come FOR EACH STATEMENT EXECUTE FUNCTION public.assay_scores_count();
CREATE TRIGGER assay_spans_on_delete AFTER DELETE ON public.assay_spans REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION public.assay_spans_count();
CREATE TRIGGER assay_spans_on_insert AFTER INSERT ON public.assay_spans REFERENCING NEW TABLE AS come FOR EACH STATEMENT EXECUTE FUNCTION public.assay_spans_count();
CREATE TRIGGER assay_spans_on_update AFTER UPDATE ON public.assay_spans REFERENCING OLD TABLE AS gone NEW TABLE AS come FOR EACH STATEMENT EXECUTE FUNCTION public.assay_spans_count();
CREATE TRIGGER assay_traces_on_delete AFTER DELETE ON public.assay_traces REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION public.assay_traces_count();
CREATE TRIGGER assay_traces_on_insert AFTER INSERT ON public.assay_traces REFERENCING NEW TABLE AS come FOR EACH STATEMENT EXECUTE FUNCTION public.assay_traces_count();
CREATE TRIGGER assay_traces_on_update AFTER UPDATE ON public.assay_traces REFERENCING OLD TABLE AS gone NEW TABLE AS come FOR EACH STATEMENT EXECUTE FUNCTION public.assay_traces_count();
