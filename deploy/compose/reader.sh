# Usage: reader.sh OWNER_PASSWORD_FILE READER_PASSWORD_FILE READER_SQL
# Creates Grafana's SELECT-only role, once rocwatch has migrated the store.
set -eu

PGPASSWORD=$(cat "$1")
export PGPASSWORD

until psql -XAtc "SELECT 1 FROM pg_views WHERE viewname LIKE 'rocwatch_v_%'" | grep -q 1; do
  echo "Waiting for the store's views."
  sleep 1
done
psql -X --set ON_ERROR_STOP=1 --set password="$(cat "$2")" --file "$3"
