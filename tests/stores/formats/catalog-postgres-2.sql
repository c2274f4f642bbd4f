-- Its key: assay_ba59d9cb2196_6187ae79ab1c3717872ecd74340c1e0ead7ecd78e588ca2e
CREATE TABLE public.assay_service_definitions (
    org text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    created bigint NOT NULL,
    updated bigint NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE public.assay_service_experiment_items (
    org text NOT NULL COLLATE pg_catalog."C",
    trace_id text NOT NULL COLLATE pg_catalog."C",
    experiment text NOT NULL COLLATE pg_catalog."C",
    started bigint NOT NULL,
    arrived bigint NOT NULL,
    parts bigint NOT NULL,
    item bytea NOT NULL,
    expected bytea NOT NULL,
    progress bytea NOT NULL
);
CREATE TABLE public.assay_service_experiments (
    org text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    evidence text NOT NULL COLLATE pg_catalog."C",
    opened bigint NOT NULL,
    closed bigint NOT NULL
);
CREATE TABLE public.assay_service_items (
    org text NOT NULL COLLATE pg_catalog."C",
    dataset text NOT NULL COLLATE pg_catalog."C",
    item_id text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    active bigint NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    body bytea NOT NULL,
    pushed text
);
CREATE TABLE public.assay_service_keys (
    id text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    org text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    can_write bigint NOT NULL,
    created bigint NOT NULL,
    revoked bigint NOT NULL
);
CREATE TABLE public.assay_service_orgs (
    org text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.assay_service_runs (
    org text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    dataset text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    replica text NOT NULL COLLATE pg_catalog."C",
    experiment_id text NOT NULL COLLATE pg_catalog."C",
    attempt bigint NOT NULL,
    lease_until bigint NOT NULL,
    cancelling bigint NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    plan bytea NOT NULL,
    outcome bytea
);
CREATE TABLE public.assay_service_version (
    version_num character varying(32) NOT NULL
);
INSERT INTO public.assay_service_definitions VALUES ('acme', 'dataset', 'faq', 1798922386781986, 1798922386781986, '\x7b226e616d65223a22666171222c226465736372697074696f6e223a2246c3bc7220616c6c65222c226d65746164617461223a6e756c6c7d');
INSERT INTO public.assay_service_definitions VALUES ('acme', 'evaluator', 'helpful', 1798922386800338, 1798922386800338, '\x7b226e616d65223a2268656c7066756c222c226d6f64656c223a226a75646765222c226372697465726961223a2249742068656c70732e222c2273636f72654e616d65223a2268656c7066756c227d');
INSERT INTO public.assay_service_definitions VALUES ('acme', 'score config', 'stars', 1798922386803414, 1798922386803414, '\x7b226e616d65223a227374617273222c226461746154797065223a224e554d45524943222c226d696e56616c7565223a312e302c226d617856616c7565223a352e302c2263617465676f72696573223a6e756c6c7d');
INSERT INTO public.assay_service_experiment_items VALUES ('acme', 'd1a62f98dbbbb46979c76772f5283fc6', '2f3aab81b8a8c8f9', 1798922386908383, 1798922386918121, 5, '\x7b226578706572696d656e745f6964223a2262303535323362396632346166393936222c226974656d5f6964223a22707573686564222c2272756e5f6e616d65223a226d61696e222c227461736b5f7370616e223a2264663361303632623061336139323061222c2264617461736574223a22666171222c226e616d65223a2253686f757473222c2273657474696e6773223a7b7d2c226578706563746564223a6e756c6c7d', '\x22c38922', '\x7b226661696c6564223a66616c73652c2273636f726573223a5b226578616374225d2c22636f6d706c657465223a747275657d');
INSERT INTO public.assay_service_experiments VALUES ('acme', '2f3aab81b8a8c8f9', '20270102-203946-925b47b31', '68e660caef4d754e', 1798922386925954, 1);
INSERT INTO public.assay_service_items VALUES ('acme', 'faq', 'pushed', 1, 1, 1798922386785777, 1798922386785777, '\x7b226964223a22707573686564222c22696e707574223a22c3a9222c226d65746164617461223a6e756c6c2c22737461747573223a22414354495645222c2265787065637465644f7574707574223a22c389227d', '0b6e82449b726848');
INSERT INTO public.assay_service_items VALUES ('acme', 'faq', 'old', 2, 0, 1798922386792121, 1798922386792121, '\x7b226964223a226f6c64222c22696e707574223a2262222c226d65746164617461223a6e756c6c2c22737461747573223a224152434849564544227d', NULL);
INSERT INTO public.assay_service_keys VALUES ('ba59d9cb2196', 'ff7e544ed29ea0bfe30b8c17b9ebabcbfdb9780a66c83ba1eefc1091ce2afe5b', 'acme', 'ana', 1, 1798922386759653, 0);
INSERT INTO public.assay_service_orgs VALUES ('acme');
INSERT INTO public.assay_service_runs VALUES ('acme', '1a443de3d092ffba59a0fdae', 'faq', 'first', 'finished', '20eafb60d3c4e244', '20270102-203946-812a98d0f-service', 0, 1798922416815479, 0, 1798922386812994, 1798922386850656, '\x7b2264617461736574223a22666171222c226e616d65223a226669727374222c226d6f64656c223a22736d616c6c222c226a7564676573223a5b7b226e616d65223a226c6c6d2d6a75646765222c226d6f64656c223a226a75646765222c226372697465726961223a22546865206f7574707574206973206120636f727265637420616e6420636f6d706c65746520616e7377657220746f2074686520696e7075742e20576865726520746865726520697320616e20657870656374656420616e737765722c20746865206f757470757420616772656573207769746820697420696e207375627374616e63652e222c22636f6e666967223a6e756c6c7d5d2c2275736572223a22616e61222c226974656d73223a312c226c696d6974223a6e756c6c2c227468726573686f6c64223a6e756c6c2c226361636865223a747275657d', '\x7b226974656d73223a312c2273636f726564223a312c226572726f726564223a302c226176675f73636f7265223a312e302c226176675f73636f72655f696e74657276616c223a5b302e30353436323037353535323838353230342c312e305d2c22706173735f72617465223a7b226d65616e223a312e302c227365223a302e302c2263695f6c6f223a302e32303635343933313433373732333734322c2263695f6869223a312e302c226e223a312c226d6574686f64223a2277696c736f6e227d2c2267617465223a7b2276657264696374223a2270617373222c22657869745f636f6465223a302c22726561736f6e73223a5b2231206f66203120747269616c207061737365642e225d2c22616c65727473223a5b5d7d2c22636f73745f757364223a6e756c6c2c227761726e696e6773223a5b5d7d');
INSERT INTO public.assay_service_version VALUES ('0002');
ALTER TABLE ONLY public.assay_service_definitions
    ADD CONSTRAINT assay_service_definitions_pkey PRIMARY KEY (org, kind, name);
ALTER TABLE ONLY public.assay_service_experiment_items
    ADD CONSTRAINT assay_service_experiment_items_pkey PRIMARY KEY (org, trace_id);
ALTER TABLE ONLY public.assay_service_experiments
    ADD CONSTRAINT assay_service_experiments_pkey PRIMARY KEY (org, id);
ALTER TABLE ONLY public.assay_service_items
    ADD CONSTRAINT assay_service_items_org_dataset_position_key UNIQUE (org, dataset, "position");
ALTER TABLE ONLY public.assay_service_items
    ADD CONSTRAINT assay_service_items_pkey PRIMARY KEY (org, dataset, item_id);
ALTER TABLE ONLY public.assay_service_keys
    ADD CONSTRAINT assay_service_keys_hash_key UNIQUE (hash);
ALTER TABLE ONLY public.assay_service_keys
    ADD CONSTRAINT assay_service_keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.assay_service_orgs
    ADD CONSTRAINT assay_service_orgs_pkey PRIMARY KEY (org);
ALTER TABLE ONLY public.assay_service_runs
    ADD CONSTRAINT assay_service_runs_org_dataset_name_key UNIQUE (org, dataset, name);
ALTER TABLE ONLY public.assay_service_runs
    ADD CONSTRAINT assay_service_runs_pkey PRIMARY KEY (org, id);
ALTER TABLE ONLY public.assay_service_version
    ADD CONSTRAINT assay_service_version_pkc PRIMARY KEY (version_num);
CREATE INDEX assay_service_experiment_items_by_start ON public.assay_service_experiment_items USING btree (org, experiment, started);
CREATE INDEX assay_service_runs_by_status ON public.assay_service_runs USING btree (status, org);
CREATE INDEX assay_service_runs_by_time ON public.assay_service_runs USING btree (org, created, id);
