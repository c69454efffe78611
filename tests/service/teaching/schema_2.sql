-- A store of schema version 2. Every later release must read it, so never edit this file.
-- The store of schema_1.sql, after which a class was renamed, and another retired and restored.
CREATE TABLE softwood_events (
        name TEXT NOT NULL, revision BIGINT NOT NULL, taught BIGINT NOT NULL, chain TEXT NOT NULL,
        kind TEXT NOT NULL, at TEXT NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (name, revision));
INSERT INTO "softwood_events" VALUES('sides',1,2,'5ba9ca4b5196d5edbc872d2d25b5a35f','teach','2026-12-26T11:04:19.107978+00:00',X'7801ABAE0500017500F9');
INSERT INTO "softwood_events" VALUES('sides',2,3,'12b8c1545ffd72059b537c4710b1fdd7','teach','2026-12-26T11:04:19.108321+00:00',X'7801ABAE0500017500F9');
INSERT INTO "softwood_events" VALUES('sides',3,3,'8115f4de91ea7bd4a1b1874356f049c3','delete','2026-12-26T11:04:19.108380+00:00',X'7801AB56CA4C2956B28A564A528AD5512AC82FCE2CC9CCCF038918C6D602008B1B0990');
INSERT INTO "softwood_events" VALUES('sides',4,3,'8d72746f684fb070b1320b2bf817eb84','delete','2026-12-26T11:04:19.108433+00:00',X'7801AB56CA4C2956B28A56324D334EB64C3448314C354A3249364B314FB54803F293946275940AF28B334B32F3F3400A750D636B01B12C107B');
INSERT INTO "softwood_events" VALUES('sides',5,3,'5c73cf93909bbb63e0d50ac86dba5335','rename','2026-12-26T11:04:19.132903+00:00',X'7801AB56CA4BCC4D2D56B2AA562A2D50B252CACB2F2AC950AAAD050066260855');
INSERT INTO "softwood_events" VALUES('sides',6,3,'8016d39f2b70bb22e3202d327359e147','retire','2026-12-26T11:04:19.133138+00:00',X'7801AB56CA494C4ACD2956B28A562ACA4CCF28518AAD0500492D0704');
INSERT INTO "softwood_events" VALUES('sides',7,3,'535d6e18c14bf76e6bdb907f3a378549','restore','2026-12-26T11:04:19.133216+00:00',X'7801AB56CA494C4ACD2956B28A562ACA4CCF28518AAD0500492D0704');
CREATE TABLE softwood_examples (
        name TEXT NOT NULL, start BIGINT NOT NULL, tags TEXT NOT NULL, inputs TEXT NOT NULL,
        PRIMARY KEY (name, start));
INSERT INTO "softwood_examples" VALUES('sides',0,'c888c0f30000005d[0,1,"2026-01-02T03:04:05.678Z",["x","y","colour"],[0],["a"],["up"],["left"],[true],["desk"]]','2237fdbe0000000f[0.1,0.8,"red"]');
INSERT INTO "softwood_examples" VALUES('sides',2,'0d2aac2f00000050[2,2,"2026-01-02T03:04:06.000Z",[],[0],["c"],["right"],["right"],[false],[null]]','3ead7d0800000023{"x":0.9,"y":null,"colour":"grün"}');
CREATE TABLE softwood_feedback (
        name TEXT NOT NULL, example TEXT NOT NULL, prediction TEXT NOT NULL,
        version BIGINT NOT NULL, given_at DOUBLE PRECISION NOT NULL, losses TEXT NOT NULL,
        PRIMARY KEY (name, example));
CREATE TABLE softwood_models (
    name TEXT PRIMARY KEY, task TEXT NOT NULL, targets TEXT NOT NULL,
    revision BIGINT NOT NULL, blocks BIGINT NOT NULL, deletions BIGINT NOT NULL, taught BIGINT NOT NULL DEFAULT 0, chain TEXT NOT NULL DEFAULT '');
INSERT INTO "softwood_models" VALUES('sides','classification','["side"]',7,0,1,3,'535d6e18c14bf76e6bdb907f3a378549');
CREATE TABLE softwood_prediction_columns (bundle TEXT PRIMARY KEY, columns TEXT NOT NULL);
CREATE TABLE softwood_predictions (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        version BIGINT NOT NULL, bundle TEXT NOT NULL, logged_at DOUBLE PRECISION NOT NULL,
        state TEXT NOT NULL, content BYTEA NOT NULL, parsed BYTEA NOT NULL);
CREATE TABLE softwood_records (
        name TEXT NOT NULL, start BIGINT NOT NULL, bundle TEXT NOT NULL, records BYTEA NOT NULL,
        PRIMARY KEY (name, start, bundle));
INSERT INTO "softwood_records" VALUES('sides',0,'checksum',X'396233343966393130303030303030367265636F7264');
INSERT INTO "softwood_records" VALUES('sides',2,'checksum',X'396233343966393130303030303030367265636F7264');
CREATE TABLE softwood_schema (version INTEGER NOT NULL);
INSERT INTO "softwood_schema" VALUES(2);
CREATE INDEX softwood_predictions_by_name ON softwood_predictions (name, position);
CREATE INDEX softwood_feedback_by_prediction ON softwood_feedback (prediction);
CREATE INDEX softwood_feedback_by_time ON softwood_feedback (name, version, given_at);
