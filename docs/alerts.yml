# Alert rules for the metrics of doorbell export. monitoring.md says how to load them.
groups:
  - name: rdma-hosts
    rules:
      - alert: RDMAExporterDown
        expr: up == 0 and on (job, instance) last_over_time(rdma_up[1d]) or rdma_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports no RDMA devices, so no other alert can fire for it."
          action: Check the host and its exporter. If the fabric is large, raise scrape_timeout.

      # A port that has not been active for a day counts as unused.
      - alert: RDMAPortDown
        expr: max_over_time(rdma_port_state[1d]) >= 4 unless rdma_port_state >= 4 unless on (job, instance) up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }} is not active, or has gone."
          action: Check the cable, the subnet manager and the kernel's log.

      - alert: RDMAPortErrors
        expr: >-
          increase(rdma_port_errors_total{counter=~"link_downed|link_error_recovery|local_link_integrity_errors|port_rcv_errors|excessive_buffer_overrun_errors"}[15m]) > 0
          or increase(rdma_port_driver_events_total{counter=~"link_downed|carrier_down_count|rx_crc_errors|rx_icrc_encapsulated"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} rises on {{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }}."
          action: Clean and reseat the cable, and replace it if that does not help.

      - alert: RDMAPacketLoss
        expr: rate(rdma_port_driver_events_total{counter=~"local_ack_timeout_err|packet_seq_err|completer_retry_err|rcvd_seq_err"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }} keeps sending packets again ({{ $labels.counter }})."
          action: Look for a bad link on the way. On RoCE, check that hosts and switches agree on flow control.

      - alert: RDMAPortCounterSaturated
        expr: rdma_port_saturated == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} of {{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }} has stopped at its maximum."
          action: Clear it with doorbell counters --reset.

  - name: rdma-fabric
    rules:
      - alert: RDMAFabricUnreadable
        expr: rdma_fabric_up == 0 or rdma_fabric_discovery_warnings > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its whole subnet."
          action: Read the exporter's log, or run doorbell check on that host.

      - alert: RDMANoSubnetManager
        expr: rdma_fabric_managers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The subnet of {{ $labels.instance }} has no manager, so nobody routes round a failure."
          action: Start OpenSM, or the manager of a switch.

      - alert: RDMANodeDown
        expr: rdma_fabric_node_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} ({{ $labels.guid }}) has gone, or does not answer."
          action: Check its power and its cables. If a switch is down too, start there.

      # The links of a node that is down belong to that node's alert.
      - alert: RDMALinkDown
        expr: >-
          rdma_fabric_link_up == 0
          unless on (job, instance, guid) rdma_fabric_node_up == 0
          unless on (job, instance, peer_guid) label_replace(rdma_fabric_node_up == 0, "peer_guid", "$1", "guid", "(.*)")
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The link from {{ $labels.node }} port {{ $labels.port }} to {{ $labels.peer_node }} port {{ $labels.peer_port }} is not active."
          action: Check the cable, and then the subnet manager's log.

      - alert: RDMALinkSlow
        expr: rdma_fabric_link_rate_ratio < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.node }} port {{ $labels.port }} to {{ $labels.peer_node }} port {{ $labels.peer_port }} runs at {{ $value | humanizePercentage }} of its rate."
          action: Reseat the cable, and replace it if that does not help.

      # Symbol errors count above a bit error rate of 1e-12, which a sound link may have.
      - alert: RDMALinkErrors
        expr: >-
          increase(rdma_fabric_port_errors_total{counter=~"link_downed|link_error_recovery|local_link_integrity_errors|port_rcv_errors|excessive_buffer_overrun_errors"}[15m]) > 0
          or rate(rdma_fabric_port_errors_total{counter="symbol_error"}[15m]) > ignoring (counter) group_left 8e-12 * rdma_fabric_port_rate_bytes_per_second
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} rises on {{ $labels.node }} port {{ $labels.port }}."
          action: Unless a node was restarting, clean and reseat the cable, and replace it if that does not help.

      - alert: RDMALinkDiscards
        expr: rate(rdma_fabric_port_errors_total{counter="port_xmit_discards"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} port {{ $labels.port }} keeps dropping packets."
          action: Run doorbell check, which looks for the stalled receiver or the credit loop.

      - alert: RDMAFabricCounterSaturated
        expr: rdma_fabric_port_saturated == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} of {{ $labels.node }} port {{ $labels.port }} has stopped at its maximum."
          action: Clear it with doorbell counters --all --reset.
