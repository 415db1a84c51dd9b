-- Creates the role that Grafana reads the store with. It can select from the views, and no more.
-- Run it after `rocwatch migrate`, as the store's owner with the right to create roles:
--   psql "$STORE_URL" --set password="$ROCWATCH_READER_PASSWORD" --file reader.sql
-- Run it again to change the password, and after an upgrade, which may add views.
\set ON_ERROR_STOP on
BEGIN;

SELECT relnamespace::regnamespace AS schema FROM pg_class
WHERE oid = 'rocwatch_v_results'::regclass \gset

SELECT 'CREATE ROLE rocwatch_reader'
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'rocwatch_reader') \gexec

ALTER ROLE rocwatch_reader LOGIN PASSWORD :'password';
ALTER ROLE rocwatch_reader SET default_transaction_read_only = on;
ALTER ROLE rocwatch_reader SET statement_timeout = '30s';
-- Compiling a panel's query would take longer than running it.
ALTER ROLE rocwatch_reader SET jit = off;
ALTER ROLE rocwatch_reader IN DATABASE :"DBNAME" SET search_path = :schema;

GRANT CONNECT ON DATABASE :"DBNAME" TO rocwatch_reader;
GRANT USAGE ON SCHEMA :schema TO rocwatch_reader;
GRANT EXECUTE ON FUNCTION rocwatch_float TO rocwatch_reader;
SELECT format('GRANT SELECT ON %s TO rocwatch_reader', oid::regclass) FROM pg_class
WHERE relnamespace = :'schema'::regnamespace AND starts_with(relname, 'rocwatch_v_') \gexec

COMMIT;
