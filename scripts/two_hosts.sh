#!/usr/bin/env bash
# Runs a command as two ranks of Open MPI on two pretend hosts: network namespaces that share one virtual cable and
# reach nothing else. It needs root and iproute2, and ends by printing the bytes that crossed.
#
#   two_hosts.sh hushloop run ... --split layers
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "Usage: $0 COMMAND [ARGUMENT...]" >&2
  exit 2
fi
name=hushloop-$$ network=192.0.2
scratch=$(mktemp -d)
trap 'ip netns delete "$name-1"; ip netns delete "$name-2"; rm -rf "$scratch"' EXIT

ip netns add "$name-1"
ip netns add "$name-2"
ip link add cable netns "$name-1" type veth peer name cable netns "$name-2"
for host in 1 2; do
  ip -n "$name-$host" address add "$network.$host/24" dev cable
  ip -n "$name-$host" link set cable up
  ip -n "$name-$host" link set lo up
done

# Takes the place of ssh. Each host has a name of its own, or MPI would use shared memory.
cat >"$scratch/enter" <<END
#!/bin/sh
host=\${1##*.}
shift
exec ip netns exec "$name-\$host" unshare --uts sh -c "hostname host\$host; \$*"
END
chmod +x "$scratch/enter"

ip netns exec "$name-1" mpirun --allow-run-as-root --bind-to none -n 2 --host "$network.1,$network.2" \
  --mca plm_rsh_agent "$scratch/enter" --mca pml ob1 --mca btl tcp,self \
  --mca btl_tcp_if_include cable --mca oob_tcp_if_include cable "$@"

count() { ip netns exec "$name-1" cat "/sys/class/net/cable/statistics/$1_bytes"; }
echo "$(($(count rx) + $(count tx))) bytes crossed between the hosts" >&2
