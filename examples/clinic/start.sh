#!/usr/bin/env bash
# Makes the clinic's project in a new folder, starts its stand-in services, and runs a test boot.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
folder=${1:?usage: start.sh NEW_FOLDER}
mkdir -- "$folder"
cd -- "$folder"

# Of the starter project, only the keys are kept.
anchorite init . >/dev/null
{ read -r broker && read -r owner && read -r signer; } < <(grep -o 'ed25519:[0-9a-f]*' anchorite.toml)
rm -r tools data
cp -R "$here/tools" "$here/records" .

openssl ecparam -name prime256v1 -genkey -noout -out .anchorite/services.key
openssl req -x509 -key .anchorite/services.key -out services.pem -days 30 -subj /CN=clinic-services \
  -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1
lab_key=$(openssl rand -hex 20)
mkfifo ready
# `anchorite run` inherits this end of the services' input, so they end when it does.
exec 3> >(LAB_KEY=$lab_key exec python3 "$here/services.py" >ready)
read -r port <ready
rm ready

sed -e "s/@broker@/$broker/; s/@owner@/$owner/; s/@signer@/$signer/; s/@port@/$port/" \
  "$here/anchorite.toml" >anchorite.toml
for source in tools/*.c; do
  clang --target=wasm32-wasi -O2 -s -I "$here/../../host-tools/sdk/c" "$source" -o "${source%.c}.wasm"
  anchorite tool sign "$(basename "$source" .c)" --level tested
done
anchorite secret set lab-key --test <<<"$lab_key"
exec anchorite run
