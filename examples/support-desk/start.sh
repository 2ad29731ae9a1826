#!/usr/bin/env bash
# Starts the desk's stand-in services and a test boot. The first time, it makes the project's folder.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
folder=${1:?usage: start.sh FOLDER [OPTION OF anchorite run]...}
shift

make_project() {
  # Of the starter project, only the keys are kept.
  anchorite init . >/dev/null
  { read -r broker && read -r owner && read -r signer; } < <(grep -o 'ed25519:[0-9a-f]*' anchorite.toml)
  rm -r tools data
  cp -R "$here/tools" "$here"/*.py "$here/../../host-tools/sdk/orchestrator/anchorite_cells.py" .

  openssl ecparam -name prime256v1 -genkey -noout -out .anchorite/services.key
  openssl req -x509 -key .anchorite/services.key -out services.pem -days 3650 -subj /CN=desk-services \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1
  supervisor=$(anchorite key new .anchorite/keys/supervisor.key)
  orchestrator=$(anchorite key new .anchorite/keys/orchestrator.key)
  sed -e "s/@broker@/$broker/; s/@owner@/$owner/; s/@signer@/$signer/" \
    -e "s/@supervisor@/$supervisor/; s/@orchestrator@/$orchestrator/" \
    "$here/anchorite.toml" >anchorite.toml

  anchorite tool add desk tools/desk.py --replace >/dev/null
  # To go ahead with no person, a request needs the level tested, and a payment the level formal.
  anchorite tool sign desk_reply --level tested
  anchorite tool sign desk_search_help --level tested
  anchorite tool sign desk_refund --level formal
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
elif ! grep -qsx 'project = "support-desk"' -- "$folder/anchorite.toml"; then
  echo "error: $folder is not a support desk; name a new folder" >&2
  exit 2
fi
cd -- "$folder"

rm -f .anchorite/ready
mkfifo .anchorite/ready
# `anchorite run` inherits this end of the services' input, so they end when it does.
exec 3> >(exec python3 stand_ins.py >.anchorite/ready)
read -r port <.anchorite/ready
sed -i -E "s|(https://127\.0\.0\.1):[0-9]+|\1:$port|" anchorite.toml
exec anchorite run "$@"
