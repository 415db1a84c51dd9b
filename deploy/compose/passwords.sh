# Usage: passwords.sh FILE...
# Writes a random password to each file that has none yet.
set -eu

for file in "$@"; do
  if [ ! -s "$file" ]; then
    od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$file"
  fi
  # Each container runs as another user. Only those that mount the volume can see the file.
  chmod 644 "$file"
done
