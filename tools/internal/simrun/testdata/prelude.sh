# shellcheck shell=sh
# What the judges' scripts share. They run inside doorbell sim run.
set -eu

# await COMMAND... repeats a command until it succeeds.
await() {
	until "$@"; do sleep 0.02; done
}

listening() {
	[ -n "$(ss -Hltn)" ]
}

# both SERVER CLIENT runs two command lines, the second once the first listens.
both() {
	$1 >server.out 2>&1 &
	server=$!
	until listening; do
		kill -0 $server || { cat server.out; exit 1; }
		sleep 0.02
	done
	$2 >client.out 2>&1 || { cat server.out client.out; kill $server; exit 1; }
	wait $server || { cat server.out client.out; exit 1; }
	cat server.out client.out
}

# received DEVICE COUNT succeeds if more than so many packets have reached a device.
received() {
	[ "$(cat "/sys/class/infiniband/$1/ports/1/counters/port_rcv_packets")" -gt "$2" ]
}

# on HOST COMMAND runs a command line on a host.
on() {
	doorbell sim on "$1" -- sh -c "$2"
}

# between SERVER CLIENT runs one command line on host0 and, once that listens, another on host1.
between() {
	doorbell sim on host0 -- sh -c "exec env $1" >server.out 2>&1 &
	server=$!
	until server_listens; do
		kill -0 $server || { cat server.out; exit 1; }
		sleep 0.05
	done
	on host1 "$2" >client.out 2>&1 || { cat server.out client.out; kill $server; exit 1; }
	wait $server || { cat server.out client.out; exit 1; }
	cat server.out client.out
}

server_listens() {
	[ -n "$(on host0 'ss -Hltn')" ]
}

# counters prints each host's name, and the words that its first port has sent and received.
counters() {
	for host in $(echo "$DOORBELL_HOSTS" | tr , ' '); do
		# shellcheck disable=SC2016 # the host's shell expands it
		on "$host" 'cd /sys/class/infiniband/*_0/ports/1
			if [ -d counters ]; then
				echo $(hostname) $(cat counters/port_xmit_data counters/port_rcv_data)
			else
				echo $(hostname) $(($(cat hw_counters/tx_bytes) / 4)) $(($(cat hw_counters/rx_bytes) / 4))
			fi'
	done
}
