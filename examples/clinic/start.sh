#!/usr/bin/env bash
# Starts the clinic's stand-in services and a test boot. The first time, it makes the project's folder.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
folder=${1:?usage: start.sh FOLDER [OPTION OF anchorite run]...}
shift

make_project() {
  # Of the starter project, only the keys are kept.
  anchorite init . >/dev/null
  { read -r broker && read -r owner && read -r signer; } < <(grep -o 'ed25519:[0-9a-f]*' anchorite.toml)
  rm -r tools data
  cp -R "$here/tools" "$here/records" .

  openssl ecparam -name prime256v1 -genkey -noout -out .anchorite/services.key
  openssl req -x509 -key .anchorite/services.key -out services.pem -days 3650 -subj /CN=clinic-services \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1
  openssl rand -hex -out .anchorite/lab-key 20
  sed -e "s/@broker@/$broker/; s/@owner@/$owner/; s/@signer@/$signer/" "$here/anchorite.toml" >anchorite.toml

  for source in tools/*.c; do
    clang --target=wasm32-wasi -O2 -s -I "$here/../../host-tools/sdk/c" "$source" -o "${source%.c}.wasm"
    anchorite tool sign "$(basename "$source" .c)" --level tested
  done
  anchorite secret set lab-key --test <.anchorite/lab-key
}

if [[ ! -e $folder ]]; then
  # The folder gets its name once it is whole, so a start that is cut short can be repeated.
  draft=$(mktemp -d -- "${folder%/}.XXXXXX")
  trap 'rm -rf -- "$draft"' EXIT
  (
    cd -- "$draft"
    make_project
  )
  mv -T -- "$draft" "$folder"
  trap - EXIT
elif ! grep -qsx 'project = "clinic"' -- "$folder/anchorite.toml"; then
  echo "error: $folder is not a clinic; name a new folder" >&2
  exit 2
fi
cd -- "$folder"

rm -f .anchorite/ready
mkfifo .anchorite/ready
# `anchorite run` inherits this end of the services' input, so they end when it does.
exec 3> >(LAB_KEY=$(<.anchorite/lab-key) exec python3 "$here/services.py" >.anchorite/ready)
read -r port <.anchorite/ready
sed -i -E "s|(https://127\.0\.0\.1):[0-9]+|\1:$port|" anchorite.toml
exec anchorite run "$@"
