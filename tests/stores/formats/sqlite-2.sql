BEGIN TRANSACTION;
CREATE TABLE assay_alignments (
	org TEXT NOT NULL, 
	judge TEXT NOT NULL, 
	time BIGINT NOT NULL, 
	judge_version TEXT NOT NULL, 
	version BIGINT, 
	body BLOB, 
	PRIMARY KEY (org, judge, time, judge_version)
);
INSERT INTO "assay_alignments" VALUES('local','polite',1790000000000000,'v1',0,X'7B226A75646765223A22706F6C697465222C2276657273696F6E223A227631222C226B61707061223A302E37352C226B617070615F6C6F223A6E756C6C2C226B617070615F6869223A6E756C6C2C22747275655F706F73697469766573223A33352C2266616C73655F706F73697469766573223A352C2266616C73655F6E6567617469766573223A352C22747275655F6E6567617469766573223A33352C2276616C696461746564223A747275652C2274696D657374616D70223A313739303030303030302E307D');
CREATE TABLE assay_arrivals (
	org TEXT NOT NULL, 
	trace_id TEXT NOT NULL, 
	version BIGINT, 
	time BIGINT, 
	PRIMARY KEY (org, trace_id)
)
 WITHOUT ROWID

;
INSERT INTO "assay_arrivals" VALUES('local','ingested',1790000006000000,1790000006000000);
CREATE TABLE assay_cache (
	org TEXT NOT NULL, 
	cache_key TEXT NOT NULL, 
	version BIGINT, 
	body BLOB, 
	PRIMARY KEY (org, cache_key)
);
CREATE TABLE assay_cases (
	org TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	byte_offset BIGINT NOT NULL, 
	version BIGINT, 
	case_id TEXT, 
	body BLOB, 
	PRIMARY KEY (org, run_id, byte_offset)
);
INSERT INTO "assay_cases" VALUES('local','run-1',0,0,'a',X'7B226964223A2261222C22696E707574223A2268656C6C6F222C22636173655F68617368223A2265663439373661613536363335636434227D');
INSERT INTO "assay_cases" VALUES('local','run-1',58,0,'b',X'7B226964223A2262222C22696E707574223A2268656C6C6F222C22636173655F68617368223A2265663439373661613536363335636434227D');
CREATE TABLE assay_experiments (
	org TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	version BIGINT, 
	time BIGINT, 
	eval TEXT, 
	status TEXT, 
	origin TEXT, 
	code_version TEXT, 
	clean SMALLINT, 
	dataset TEXT, 
	dataset_version TEXT, 
	evaluators_hash TEXT, 
	verdict TEXT, 
	rescored_from TEXT, 
	run_name TEXT, 
	body BLOB, 
	PRIMARY KEY (org, run_id)
);
INSERT INTO "assay_experiments" VALUES('local','run-1',0,1790000000000000,'replies','finished','run','',0,'replies','','','pass','','',X'7B22666F726D6174223A322C2272756E5F6964223A2272756E2D31222C226576616C223A227265706C696573222C22737461747573223A2266696E6973686564222C226F726967696E223A2272756E222C22737461727465645F6174223A313739303030303030302E302C2266696E69736865645F6174223A313739303030303030312E302C226C6162656C223A6E756C6C2C2276617269616E74223A6E756C6C2C2267726F7570223A6E756C6C2C2264617461736574223A227265706C696573222C2273656C656374696F6E223A7B7D2C2272657065617473223A312C22636C7573746572223A6E756C6C2C2273656564223A302C2272756C6573223A7B226D657472696373223A5B2270617373225D7D2C226D65617375726573223A7B22636865636B73223A7B7D2C22736C6963655F6279223A5B2274616773225D2C2274696D696E67223A6E756C6C7D2C2266696E6765727072696E74223A7B22636F64655F76657273696F6E223A6E756C6C2C2276657273696F6E5F6469727479223A6E756C6C2C226272616E6368223A6E756C6C2C22756E636F6D6D6974746564223A6E756C6C2C2267726170685F68617368223A22222C22636F6E6669675F68617368223A22222C226D6F64656C73223A5B5D2C22656E64706F696E7473223A6E756C6C2C22757365725F76657273696F6E223A6E756C6C2C22646174617365745F76657273696F6E223A22222C226576616C7561746F7273223A7B226578616374223A227631227D2C226576616C7561746F72735F68617368223A22222C226D61795F6472696674223A5B5D2C22636865636B5F696E70757473223A7B7D2C2261737361795F76657273696F6E223A22222C22686173685F7265766973696F6E223A307D2C22626173656C696E65223A6E756C6C2C2268656C645F6761696E73223A7B7D2C22626173656C696E655F6A756467696E67223A7B7D2C2272756E735F626173656C696E65223A66616C73652C22646F75627473223A5B5D2C22657874656E6473223A6E756C6C2C226D6164655F666F72223A6E756C6C2C22726573636F7265645F66726F6D223A6E756C6C2C227265706C6179223A6E756C6C2C226F7074696F6E73223A7B7D2C2263617665617473223A5B5D2C226D65746164617461223A7B7D2C2273756D6D617279223A7B226361736573223A322C22747269616C73223A322C22706C616E6E6564223A322C22706173736564223A312C226661696C6564223A312C226572726F726564223A302C22706173735F72617465223A302E352C22636865636B73223A7B7D2C226D656469616E5F6D73223A352E302C227039355F6D73223A352E307D2C226D657472696373223A7B7D2C22736C69636573223A7B7D2C22636C617373696669636174696F6E73223A7B7D2C2272656C696162696C697479223A6E756C6C2C22636F6D70617269736F6E223A6E756C6C2C2267617465223A7B2276657264696374223A2270617373222C22657869745F636F6465223A302C22726561736F6E73223A5B5D2C22616C65727473223A5B5D7D2C22636F7374223A7B2273797374656D5F757364223A6E756C6C2C226A75646765735F757364223A6E756C6C2C2273797374656D223A7B7D2C226A7564676573223A7B7D2C22757365725F757364223A302E302C2275736572223A7B7D2C22757365725F6D73223A302E307D2C226A7564676573223A7B7D2C2273746F707065645F6561726C79223A6E756C6C2C2272657472696573223A302C227761726E696E6773223A5B5D7D');
CREATE TABLE assay_items (
	org TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	case_offset BIGINT NOT NULL, 
	repeat BIGINT NOT NULL, 
	version BIGINT, 
	trial_offset BIGINT, 
	status TEXT, 
	checks TEXT, 
	tags TEXT, 
	search TEXT, 
	PRIMARY KEY (org, run_id, case_offset, repeat)
);
INSERT INTO "assay_items" VALUES('local','run-1',0,0,0,0,'pass','
["exact","pass"]
','','a
hello

é');
INSERT INTO "assay_items" VALUES('local','run-1',58,0,0,404,'fail','
["exact","fail"]
','','b
hello

no');
CREATE TABLE assay_monitors (
	org TEXT NOT NULL, 
	name TEXT NOT NULL, 
	version BIGINT, 
	body BLOB, 
	PRIMARY KEY (org, name)
);
INSERT INTO "assay_monitors" VALUES('local','live',3,X'7B226E616D65223A226C697665222C22706F736974696F6E223A5B313739303030303030303030303030302C22696E676573746564225D2C227465726D223A332C226C6173745F7365656E223A313739303030303030302E302C22747261636573223A312C22636865636B73223A7B22706F6C697465223A7B2272617465223A7B7D2C22706173736564223A317D7D2C22746F646179223A7B226E756D626572223A302C227370656E745F757364223A302E302C22756E6A7564676564223A302C226761746865726564223A307D7D');
CREATE TABLE assay_revisions (
	org TEXT NOT NULL, 
	score_id TEXT NOT NULL, 
	time BIGINT NOT NULL, 
	version BIGINT, 
	body BLOB, 
	PRIMARY KEY (org, score_id, time)
);
INSERT INTO "assay_revisions" VALUES('local','2a6ca8e3604d95a7d495d8bdf49e2b90',1790000005000000,0,X'7B226E616D65223A226578616374222C2276616C7565223A312E302C22706173736564223A747275652C22646174615F74797065223A22626F6F6C65616E222C22736F75726365223A2268756D616E222C22746172676574223A226974656D222C2274726163655F6964223A2272756E2D312F622330222C2272756E5F6964223A2272756E2D31222C2263617365223A2262222C2274696D657374616D70223A313739303030303030352E307D');
CREATE TABLE assay_scores (
	org TEXT NOT NULL, 
	score_id TEXT NOT NULL, 
	version BIGINT, 
	time BIGINT, 
	name TEXT, 
	value DOUBLE, 
	passed SMALLINT, 
	rule TEXT, 
	source TEXT, 
	target TEXT, 
	run_id TEXT, 
	trace_id TEXT, 
	case_id TEXT, 
	session_id TEXT, 
	evaluator_version TEXT, 
	author TEXT, 
	run_name TEXT, 
	dataset TEXT, 
	body BLOB, 
	PRIMARY KEY (org, score_id)
);
INSERT INTO "assay_scores" VALUES('local','2a6ca8e329faf9c7f358368bc55ce75a',1790000000000000,1790000000000000,'exact',1.0,1,'','code','item','run-1','run-1/a#0','a','','v1','','','replies',X'7B226E616D65223A226578616374222C2276616C7565223A312E302C22706173736564223A747275652C22646174615F74797065223A22626F6F6C65616E222C22746172676574223A226974656D222C2274726163655F6964223A2272756E2D312F612330222C2272756E5F6964223A2272756E2D31222C2263617365223A2261222C226576616C7561746F725F76657273696F6E223A227631222C2264617461736574223A227265706C696573222C2274696D657374616D70223A313739303030303030302E307D');
INSERT INTO "assay_scores" VALUES('local','2a6ca8e39d9c882b77474170400033df',1790000000000000,1790000000000000,'exact',0.0,0,'','code','item','run-1','run-1/b#0','b','','v1','','','replies',X'7B226E616D65223A226578616374222C2276616C7565223A302E302C22706173736564223A66616C73652C22646174615F74797065223A22626F6F6C65616E222C22746172676574223A226974656D222C2274726163655F6964223A2272756E2D312F622330222C2272756E5F6964223A2272756E2D31222C2263617365223A2262222C226576616C7561746F725F76657273696F6E223A227631222C2264617461736574223A227265706C696573222C2274696D657374616D70223A313739303030303030302E307D');
INSERT INTO "assay_scores" VALUES('local','2a6ca8e3604d95a7d495d8bdf49e2b90',1790000005000000,1790000005000000,'exact',1.0,1,'','human','item','run-1','run-1/b#0','b','','','','','',X'7B226E616D65223A226578616374222C2276616C7565223A312E302C22706173736564223A747275652C22646174615F74797065223A22626F6F6C65616E222C22736F75726365223A2268756D616E222C22746172676574223A226974656D222C2274726163655F6964223A2272756E2D312F622330222C2272756E5F6964223A2272756E2D31222C2263617365223A2262222C2274696D657374616D70223A313739303030303030352E307D');
CREATE TABLE assay_scores_hourly (org, time, name, source, rule, row_count, value, value_count, passed, passed_count, PRIMARY KEY (org, time, name, source, rule)) WITHOUT ROWID;
CREATE TABLE assay_spans (
	org TEXT NOT NULL, 
	trace_id TEXT NOT NULL, 
	op_id TEXT NOT NULL, 
	time BIGINT NOT NULL, 
	version BIGINT, 
	ordinal BIGINT, 
	is_call SMALLINT, 
	model TEXT, 
	provider TEXT, 
	user_id TEXT, 
	failed SMALLINT, 
	duration_ms DOUBLE, 
	tokens_in BIGINT, 
	tokens_out BIGINT, 
	priced_usd DOUBLE, 
	unpriced SMALLINT, 
	body BLOB, live SMALLINT DEFAULT '0', 
	PRIMARY KEY (org, trace_id, op_id, time)
);
INSERT INTO "assay_spans" VALUES('local','run-1/a#0','ask',1790000000000000,0,0,1,'small','openai','',0,10.0,100,20,0.25,0,X'7B2274726163655F6964223A2272756E2D312F612330222C227370616E223A7B226F705F6964223A2261736B222C226F705F6E616D65223A2261736B222C226F705F66756C6C5F6E616D65223A2261736B222C226F705F74797065223A226C6C6D222C227374617274223A313739303030303030302E302C226475726174696F6E5F6D73223A31302E302C226D6F64656C223A22736D616C6C222C2270726F7669646572223A226F70656E6169222C227573616765223A7B2263616C6C73223A312C22746F6B656E735F696E223A3130302C22746F6B656E735F6F7574223A32302C227072696365645F757364223A302E32357D7D7D',0);
INSERT INTO "assay_spans" VALUES('local','ingested','chat',1790000000000000,0,0,0,'','','',0,10.0,0,0,0.0,0,X'7B2274726163655F6964223A22696E676573746564222C227370616E223A7B226F705F6964223A2263686174222C226F705F6E616D65223A2263686174222C226F705F66756C6C5F6E616D65223A2263686174222C226F705F74797065223A226F70222C227374617274223A313739303030303030302E302C226475726174696F6E5F6D73223A31302E307D7D',1);
CREATE TABLE assay_spans_hourly (org, time, model, row_count, tokens_in, tokens_in_count, tokens_out, tokens_out_count, priced_usd, priced_usd_count, unpriced, unpriced_count, PRIMARY KEY (org, time, model)) WITHOUT ROWID;
CREATE TABLE assay_store_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT assay_store_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "assay_store_version" VALUES('0002');
CREATE TABLE assay_traces (
	org TEXT NOT NULL, 
	trace_id TEXT NOT NULL, 
	version BIGINT, 
	time BIGINT, 
	attempt BIGINT, 
	name TEXT, 
	role TEXT, 
	run_id TEXT, 
	run_name TEXT, 
	dataset TEXT, 
	case_id TEXT, 
	session_id TEXT, 
	user_id TEXT, 
	body BLOB, live SMALLINT DEFAULT '0', failed SMALLINT DEFAULT '0', rough_ms DOUBLE DEFAULT '0', 
	PRIMARY KEY (org, trace_id)
);
INSERT INTO "assay_traces" VALUES('local','run-1/a#0',0,1790000000000000,0,'replies','system','run-1','','replies','a','','',X'7B2274726163655F6964223A2272756E2D312F612330222C2274696D657374616D70223A313739303030303030302E302C226E616D65223A227265706C696573222C22696E707574223A2268656C6C6F222C226F7574707574223A22C3A95C7530303030222C226475726174696F6E5F6D73223A352E302C226D6F64656C223A22736D616C6C222C2272756E5F6964223A2272756E2D31222C2264617461736574223A227265706C696573222C2263617365223A2261227D',0,0,0.0);
INSERT INTO "assay_traces" VALUES('local','run-1/b#0',0,1790000000000000,0,'replies','system','run-1','','replies','b','','',X'7B2274726163655F6964223A2272756E2D312F622330222C2274696D657374616D70223A313739303030303030302E302C226E616D65223A227265706C696573222C22696E707574223A2268656C6C6F222C226F7574707574223A226E6F222C226475726174696F6E5F6D73223A352E302C2272756E5F6964223A2272756E2D31222C2264617461736574223A227265706C696573222C2263617365223A2262227D',0,0,0.0);
INSERT INTO "assay_traces" VALUES('local','ingested',1790000000000000,1790000000000000,0,'chat','system','','','','','','',X'7B2274726163655F6964223A22696E676573746564222C2274696D657374616D70223A313739303030303030302E302C226E616D65223A2263686174227D',1,0,0.0);
CREATE TABLE assay_traces_hourly (org, time, rough_ms, row_count, failed, failed_count, PRIMARY KEY (org, time, rough_ms)) WITHOUT ROWID;
INSERT INTO "assay_traces_hourly" VALUES('local',1789999200000000,0.0,1,0,1);
CREATE TABLE assay_trials (
	org TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	byte_offset BIGINT NOT NULL, 
	version BIGINT, 
	body BLOB, 
	PRIMARY KEY (org, run_id, byte_offset)
);
INSERT INTO "assay_trials" VALUES('local','run-1',0,0,X'7B2263617365223A2261222C22726570656174223A302C22636173655F68617368223A2265663439373661613536363335636434222C22737461747573223A2270617373222C227374617274223A313739303030303030302E302C226475726174696F6E5F6D73223A352E302C226F7574707574223A22C3A95C7530303030222C22636865636B73223A7B226578616374223A7B22737461747573223A2270617373222C2273636F7265223A312E307D7D2C227370616E73223A5B7B226F705F6964223A2261736B222C226F705F6E616D65223A2261736B222C226F705F66756C6C5F6E616D65223A2261736B222C226F705F74797065223A226C6C6D222C227374617274223A313739303030303030302E302C226475726174696F6E5F6D73223A31302E302C226D6F64656C223A22736D616C6C222C2270726F7669646572223A226F70656E6169222C227573616765223A7B2263616C6C73223A312C22746F6B656E735F696E223A3130302C22746F6B656E735F6F7574223A32302C227072696365645F757364223A302E32357D7D5D7D');
INSERT INTO "assay_trials" VALUES('local','run-1',404,0,X'7B2263617365223A2262222C22726570656174223A302C22636173655F68617368223A2265663439373661613536363335636434222C22737461747573223A226661696C222C227374617274223A313739303030303030302E302C226475726174696F6E5F6D73223A352E302C226F7574707574223A226E6F222C22636865636B73223A7B226578616374223A7B22737461747573223A226661696C222C2273636F7265223A302E307D7D7D');
CREATE INDEX assay_experiments_by_time ON assay_experiments (org, time, run_id);
CREATE INDEX assay_experiments_by_eval ON assay_experiments (org, eval, time, run_id);
CREATE INDEX assay_experiments_by_commit ON assay_experiments (org, code_version, time, run_id);
CREATE INDEX assay_cases_by_id ON assay_cases (org, run_id, case_id, byte_offset);
CREATE INDEX assay_items_by_status ON assay_items (org, run_id, case_offset, repeat, status);
CREATE INDEX assay_scores_by_time ON assay_scores (org, time, score_id, name, value, passed, rule);
CREATE INDEX assay_scores_by_name ON assay_scores (org, name, time, score_id, value, passed, rule);
CREATE INDEX assay_scores_by_trace_id ON assay_scores (org, trace_id, time, score_id) WHERE trace_id != '';
CREATE INDEX assay_scores_by_run_id ON assay_scores (org, run_id, time, score_id) WHERE run_id != '';
CREATE INDEX assay_scores_by_run_name ON assay_scores (org, run_name, time, score_id) WHERE run_name != '';
CREATE INDEX assay_scores_by_dataset ON assay_scores (org, dataset, time, score_id) WHERE dataset != '';
CREATE INDEX assay_scores_by_people ON assay_scores (org, source, time, score_id) WHERE source = 'human';
CREATE INDEX assay_scores_by_expiry ON assay_scores (org, time) WHERE rule != '';
CREATE INDEX assay_traces_by_time ON assay_traces (org, time, trace_id);
CREATE INDEX assay_traces_by_run_id ON assay_traces (org, run_id, time, trace_id) WHERE run_id != '';
CREATE INDEX assay_traces_by_run_name ON assay_traces (org, run_name, time, trace_id) WHERE run_name != '';
CREATE INDEX assay_traces_by_dataset ON assay_traces (org, dataset, time, trace_id) WHERE dataset != '';
CREATE INDEX assay_spans_by_time ON assay_spans (org, time, trace_id, op_id) WHERE is_call = 1;
CREATE INDEX assay_spans_by_model ON assay_spans (org, model, time) WHERE is_call = 1;
CREATE INDEX assay_spans_by_user_id ON assay_spans (org, user_id, time) WHERE is_call = 1;
CREATE INDEX assay_traces_by_liveness ON assay_traces (org, time, trace_id) WHERE live = 1;
CREATE INDEX assay_traces_by_name ON assay_traces (org, name, time, trace_id) WHERE live = 1;
CREATE INDEX assay_traces_by_failure ON assay_traces (org, time, trace_id) WHERE failed = 1;
CREATE INDEX assay_traces_by_session_id ON assay_traces (org, session_id, time, trace_id) WHERE session_id != '';
CREATE INDEX assay_traces_by_user_id ON assay_traces (org, user_id, time, trace_id) WHERE user_id != '';
CREATE INDEX assay_scores_by_failure ON assay_scores (org, time, score_id, name) WHERE passed = 0;
CREATE TRIGGER assay_traces_on_insert AFTER insert ON assay_traces WHEN new.live = 1 BEGIN INSERT INTO assay_traces_hourly SELECT new.org, new.time - new.time % 3600000000, new.rough_ms, 1, coalesce(new.failed, 0), (new.failed IS NOT NULL)  WHERE new.live = 1 ON CONFLICT (org, time, rough_ms) DO UPDATE SET row_count = row_count + excluded.row_count, failed = failed + excluded.failed, failed_count = failed_count + excluded.failed_count; END;
CREATE TRIGGER assay_traces_on_update AFTER update ON assay_traces WHEN old.live = 1 OR new.live = 1 BEGIN INSERT INTO assay_traces_hourly SELECT old.org, old.time - old.time % 3600000000, old.rough_ms, -1, -coalesce(old.failed, 0), -(old.failed IS NOT NULL)  WHERE old.live = 1 ON CONFLICT (org, time, rough_ms) DO UPDATE SET row_count = row_count + excluded.row_count, failed = failed + excluded.failed, failed_count = failed_count + excluded.failed_count;DELETE FROM assay_traces_hourly WHERE org = old.org AND time = old.time - old.time % 3600000000 AND rough_ms = old.rough_ms AND row_count = 0;INSERT INTO assay_traces_hourly SELECT new.org, new.time - new.time % 3600000000, new.rough_ms, 1, coalesce(new.failed, 0), (new.failed IS NOT NULL)  WHERE new.live = 1 ON CONFLICT (org, time, rough_ms) DO UPDATE SET row_count = row_count + excluded.row_count, failed = failed + excluded.failed, failed_count = failed_count + excluded.failed_count; END;
CREATE TRIGGER assay_traces_on_delete AFTER delete ON assay_traces WHEN old.live = 1 BEGIN INSERT INTO assay_traces_hourly SELECT old.org, old.time - old.time % 3600000000, old.rough_ms, -1, -coalesce(old.failed, 0), -(old.failed IS NOT NULL)  WHERE old.live = 1 ON CONFLICT (org, time, rough_ms) DO UPDATE SET row_count = row_count + excluded.row_count, failed = failed + excluded.failed, failed_count = failed_count + excluded.failed_count;DELETE FROM assay_traces_hourly WHERE org = old.org AND time = old.time - old.time % 3600000000 AND rough_ms = old.rough_ms AND row_count = 0; END;
CREATE TRIGGER assay_spans_on_insert AFTER insert ON assay_spans WHEN new.live = 1 AND new.is_call = 1 BEGIN INSERT INTO assay_spans_hourly SELECT new.org, new.time - new.time % 3600000000, new.model, 1, coalesce(new.tokens_in, 0), (new.tokens_in IS NOT NULL), coalesce(new.tokens_out, 0), (new.tokens_out IS NOT NULL), coalesce(new.priced_usd, 0), (new.priced_usd IS NOT NULL), coalesce(new.unpriced, 0), (new.unpriced IS NOT NULL)  WHERE new.live = 1 AND new.is_call = 1 ON CONFLICT (org, time, model) DO UPDATE SET row_count = row_count + excluded.row_count, tokens_in = tokens_in + excluded.tokens_in, tokens_in_count = tokens_in_count + excluded.tokens_in_count, tokens_out = tokens_out + excluded.tokens_out, tokens_out_count = tokens_out_count + excluded.tokens_out_count, priced_usd = priced_usd + excluded.priced_usd, priced_usd_count = priced_usd_count + excluded.priced_usd_count, unpriced = unpriced + excluded.unpriced, unpriced_count = unpriced_count + excluded.unpriced_count; END;
CREATE TRIGGER assay_spans_on_update AFTER update ON assay_spans WHEN old.live = 1 AND old.is_call = 1 OR new.live = 1 AND new.is_call = 1 BEGIN INSERT INTO assay_spans_hourly SELECT old.org, old.time - old.time % 3600000000, old.model, -1, -coalesce(old.tokens_in, 0), -(old.tokens_in IS NOT NULL), -coalesce(old.tokens_out, 0), -(old.tokens_out IS NOT NULL), -coalesce(old.priced_usd, 0), -(old.priced_usd IS NOT NULL), -coalesce(old.unpriced, 0), -(old.unpriced IS NOT NULL)  WHERE old.live = 1 AND old.is_call = 1 ON CONFLICT (org, time, model) DO UPDATE SET row_count = row_count + excluded.row_count, tokens_in = tokens_in + excluded.tokens_in, tokens_in_count = tokens_in_count + excluded.tokens_in_count, tokens_out = tokens_out + excluded.tokens_out, tokens_out_count = tokens_out_count + excluded.tokens_out_count, priced_usd = priced_usd + excluded.priced_usd, priced_usd_count = priced_usd_count + excluded.priced_usd_count, unpriced = unpriced + excluded.unpriced, unpriced_count = unpriced_count + excluded.unpriced_count;DELETE FROM assay_spans_hourly WHERE org = old.org AND time = old.time - old.time % 3600000000 AND model = old.model AND row_count = 0;INSERT INTO assay_spans_hourly SELECT new.org, new.time - new.time % 3600000000, new.model, 1, coalesce(new.tokens_in, 0), (new.tokens_in IS NOT NULL), coalesce(new.tokens_out, 0), (new.tokens_out IS NOT NULL), coalesce(new.priced_usd, 0), (new.priced_usd IS NOT NULL), coalesce(new.unpriced, 0), (new.unpriced IS NOT NULL)  WHERE new.live = 1 AND new.is_call = 1 ON CONFLICT (org, time, model) DO UPDATE SET row_count = row_count + excluded.row_count, tokens_in = tokens_in + excluded.tokens_in, tokens_in_count = tokens_in_count + excluded.tokens_in_count, tokens_out = tokens_out + excluded.tokens_out, tokens_out_count = tokens_out_count + excluded.tokens_out_count, priced_usd = priced_usd + excluded.priced_usd, priced_usd_count = priced_usd_count + excluded.priced_usd_count, unpriced = unpriced + excluded.unpriced, unpriced_count = unpriced_count + excluded.unpriced_count; END;
CREATE TRIGGER assay_spans_on_delete AFTER delete ON assay_spans WHEN old.live = 1 AND old.is_call = 1 BEGIN INSERT INTO assay_spans_hourly SELECT old.org, old.time - old.time % 3600000000, old.model, -1, -coalesce(old.tokens_in, 0), -(old.tokens_in IS NOT NULL), -coalesce(old.tokens_out, 0), -(old.tokens_out IS NOT NULL), -coalesce(old.priced_usd, 0), -(old.priced_usd IS NOT NULL), -coalesce(old.unpriced, 0), -(old.unpriced IS NOT NULL)  WHERE old.live = 1 AND old.is_call = 1 ON CONFLICT (org, time, model) DO UPDATE SET row_count = row_count + excluded.row_count, tokens_in = tokens_in + excluded.tokens_in, tokens_in_count = tokens_in_count + excluded.tokens_in_count, tokens_out = tokens_out + excluded.tokens_out, tokens_out_count = tokens_out_count + excluded.tokens_out_count, priced_usd = priced_usd + excluded.priced_usd, priced_usd_count = priced_usd_count + excluded.priced_usd_count, unpriced = unpriced + excluded.unpriced, unpriced_count = unpriced_count + excluded.unpriced_count;DELETE FROM assay_spans_hourly WHERE org = old.org AND time = old.time - old.time % 3600000000 AND model = old.model AND row_count = 0; END;
CREATE TRIGGER assay_scores_on_insert AFTER insert ON assay_scores WHEN new.run_id = '' AND new.trace_id != '' BEGIN INSERT INTO assay_scores_hourly SELECT new.org, new.time - new.time % 3600000000, new.name, new.source, new.rule, 1, coalesce(new.value, 0), (new.value IS NOT NULL), coalesce(new.passed, 0), (new.passed IS NOT NULL)  WHERE new.run_id = '' AND new.trace_id != '' ON CONFLICT (org, time, name, source, rule) DO UPDATE SET row_count = row_count + excluded.row_count, value = value + excluded.value, value_count = value_count + excluded.value_count, passed = passed + excluded.passed, passed_count = passed_count + excluded.passed_count; END;
CREATE TRIGGER assay_scores_on_update AFTER update ON assay_scores WHEN old.run_id = '' AND old.trace_id != '' OR new.run_id = '' AND new.trace_id != '' BEGIN INSERT INTO assay_scores_hourly SELECT old.org, old.time - old.time % 3600000000, old.name, old.source, old.rule, -1, -coalesce(old.value, 0), -(old.value IS NOT NULL), -coalesce(old.passed, 0), -(old.passed IS NOT NULL)  WHERE old.run_id = '' AND old.trace_id != '' ON CONFLICT (org, time, name, source, rule) DO UPDATE SET row_count = row_count + excluded.row_count, value = value + excluded.value, value_count = value_count + excluded.value_count, passed = passed + excluded.passed, passed_count = passed_count + excluded.passed_count;DELETE FROM assay_scores_hourly WHERE org = old.org AND time = old.time - old.time % 3600000000 AND name = old.name AND source = old.source AND rule = old.rule AND row_count = 0;INSERT INTO assay_scores_hourly SELECT new.org, new.time - new.time % 3600000000, new.name, new.source, new.rule, 1, coalesce(new.value, 0), (new.value IS NOT NULL), coalesce(new.passed, 0), (new.passed IS NOT NULL)  WHERE new.run_id = '' AND new.trace_id != '' ON CONFLICT (org, time, name, source, rule) DO UPDATE SET row_count = row_count + excluded.row_count, value = value + excluded.value, value_count = value_count + excluded.value_count, passed = passed + excluded.passed, passed_count = passed_count + excluded.passed_count; END;
CREATE TRIGGER assay_scores_on_delete AFTER delete ON assay_scores WHEN old.run_id = '' AND old.trace_id != '' BEGIN INSERT INTO assay_scores_hourly SELECT old.org, old.time - old.time % 3600000000, old.name, old.source, old.rule, -1, -coalesce(old.value, 0), -(old.value IS NOT NULL), -coalesce(old.passed, 0), -(old.passed IS NOT NULL)  WHERE old.run_id = '' AND old.trace_id != '' ON CONFLICT (org, time, name, source, rule) DO UPDATE SET row_count = row_count + excluded.row_count, value = value + excluded.value, value_count = value_count + excluded.value_count, passed = passed + excluded.passed, passed_count = passed_count + excluded.passed_count;DELETE FROM assay_scores_hourly WHERE org = old.org AND time = old.time - old.time % 3600000000 AND name = old.name AND source = old.source AND rule = old.rule AND row_count = 0; END;
CREATE INDEX assay_arrivals_by_time ON assay_arrivals (org, time, trace_id);
COMMIT;
