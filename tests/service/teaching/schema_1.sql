-- A store of schema version 1. Every later release must read it, so never edit this file.
-- Two batches of a model named "sides"; then the example "b", and one of a bundle's, were deleted.
CREATE TABLE softwood_schema (version INTEGER NOT NULL);
INSERT INTO softwood_schema VALUES (1);
CREATE TABLE softwood_models (
    name TEXT PRIMARY KEY, task TEXT NOT NULL, targets TEXT NOT NULL,
    revision BIGINT NOT NULL, blocks BIGINT NOT NULL, deletions BIGINT NOT NULL);
INSERT INTO softwood_models VALUES ('sides', 'classification', '["side"]', 4, 2, 2);
CREATE TABLE softwood_blocks (
    name TEXT NOT NULL, block BIGINT NOT NULL, revision BIGINT NOT NULL,
    taught_at TEXT NOT NULL, ids TEXT NOT NULL, labels TEXT NOT NULL,
    predicted TEXT NOT NULL, inserted TEXT NOT NULL, sources TEXT NOT NULL,
    columns TEXT NOT NULL, inputs TEXT NOT NULL, PRIMARY KEY (name, block));
INSERT INTO softwood_blocks VALUES (
    'sides', 0, 1, '2026-01-02T03:04:05.678Z', '["a","b"]', '["up",0]     ', '["left",0]     ',
    '[true,0]   ', '["desk",0]   ', '["x","y","colour"]', '[[0.1,0.8,"red"],0]              ');
INSERT INTO softwood_blocks VALUES (
    'sides', 1, 2, '2026-01-02T03:04:06.000Z', '["c"]', '["right"]', '["right"]',
    '[false]', '[null]', '[]', '[{"x":0.9,"y":null,"colour":"grün"}]');
CREATE TABLE softwood_embeddings (
    name TEXT NOT NULL, bundle TEXT NOT NULL, block BIGINT NOT NULL,
    records BYTEA NOT NULL, PRIMARY KEY (name, bundle, block));
INSERT INTO softwood_embeddings VALUES (
    'sides', 'checksum', 0, X'0000803f0000003f000000c0000000000000000000000000');
INSERT INTO softwood_embeddings VALUES ('sides', 'checksum', 1, X'0000803f000040400000803e');
CREATE TABLE softwood_deletions (
    name TEXT NOT NULL, id TEXT NOT NULL, revision BIGINT NOT NULL, block BIGINT,
    PRIMARY KEY (name, id));
INSERT INTO softwood_deletions VALUES ('sides', 'b', 3, 0);
INSERT INTO softwood_deletions VALUES ('sides', '5f3c9a0d1e2b4c6d7e8f9a0b', 4, NULL);
