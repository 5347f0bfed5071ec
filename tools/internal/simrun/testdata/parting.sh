# shellcheck shell=sh
# Runs fi_pingpong. With rdm, an end that loses its core at the wrong moment hears
# of its peer's exit before it reads the last completion, and libfabric calls that a flush.
log=parting.$$.log
"$@" >"$log" 2>&1 || grep -q 'cq_readerr: Work Request Flushed' "$log"
status=$?
cat "$log"
exit $status
