#!/usr/bin/env bash
# make-root.sh ROOT PROGRAM...: fills ROOT with the programs and all that they load, and no shell.
set -euo pipefail
root=$1
shift
install -D --strip --target-directory "$root/usr/bin" "$@"
install -d -m 1777 "$root/var/tmp"
install -d "$root/etc"
echo 'gradserve:x:7470:7470::/data:/nonexistent' >"$root/etc/passwd"
echo 'gradserve:x:7470:' >"$root/etc/group"
cp -r --parents /usr/lib/*/gconv /etc/ssl/certs/ca-certificates.crt /usr/share/common-licenses "$root"
for library in $(ldd "$@" | grep -oP '^\s.*?\K/\S+' | sort -u); do
  cp --dereference --parents "$library" "$root"
done
# The libraries' licences ask for their notices to go with them.
cp --dereference --parents /usr/share/doc/lib*/copyright "$root"
