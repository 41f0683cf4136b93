#!/bin/sh
# Writes a private authority's certificate, a server certificate, tokens and an access file.
set -eu

if [ $# -lt 1 ]; then
    echo "usage: $0 NEW_FOLDER [HOST_NAME_OR_IP ...]" >&2
    exit 2
fi
folder=$1
shift

# The proxy checks each replica's certificate for the name "sonolock".
names="DNS:sonolock,DNS:localhost,IP:127.0.0.1"
for name in "$@"; do
    case $name in
        "" | *[!A-Za-z0-9.:-]*) echo "error: '$name' is not a host name or an address" >&2; exit 1 ;;
        *:*) names="$names,IP:$name" ;;
        *[!0-9.]*) names="$names,DNS:$name" ;;
        *) names="$names,IP:$name" ;;
    esac
done

# The folder keeps other users out. Its files are readable, since containers run as other users.
# It must be new, so that credentials in use are never replaced.
mkdir -m 700 -- "$folder"
cd -- "$folder"
echo '*' > .gitignore

certify() {
    log=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825 "$@" 2>&1) ||
        { echo "$log" >&2; exit 1; }
}
certify -subj "/CN=Sonolock authority" -keyout ca.key -out ca.crt
certify -subj /CN=sonolock -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext "subjectAltName=$names"
rm ca.key # so that nothing else can ever be signed in its name

client() {
    openssl rand -hex 24 > "$1.token"
    printf '[[clients]]\nname = "%s"\nrights = [%s]\ntoken = "%s"\n\n' "$1" "$2" "$(cat "$1.token")"
}
{
    client physicist '"feed", "watch", "operate"'
    client scanner '"feed"'
    client beam '"watch"'
} > access.toml
openssl rand -hex 16 > grafana.password
chmod 644 ./*
echo "Wrote $folder. Give each client ca.crt and its own token."
