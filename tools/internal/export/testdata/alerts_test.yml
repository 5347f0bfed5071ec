# promtool test rules runs this. Each test lists every alert that fires.
rule_files: [../../../../docs/alerts.yml]

tests:
  - name: old errors, an unused port, a few bit errors and another exporter are no alarm
    interval: 1m
    input_series:
      - {series: 'up{job="rdma",instance="h"}', values: 1x30}
      - {series: 'up{job="node",instance="h"}', values: 0x30}
      - {series: 'rdma_up{job="rdma",instance="h"}', values: 1x30}
      - {series: 'rdma_port_state{job="rdma",instance="h",device="mlx5_0",port="1"}', values: 4x30}
      - {series: 'rdma_port_state{job="rdma",instance="h",device="mlx5_1",port="1"}', values: 1x30}
      - {series: 'rdma_port_errors_total{job="rdma",instance="h",device="mlx5_0",port="1",counter="link_downed"}', values: 7x30}
      - {series: 'rdma_fabric_up{job="rdma",instance="h"}', values: 1x30}
      - {series: 'rdma_fabric_discovery_warnings{job="rdma",instance="h"}', values: 0x30}
      - {series: 'rdma_fabric_link_up{job="rdma",instance="h",guid="a",node="a",port="1",peer_guid="b",peer_node="b",peer_port="2"}', values: 1x30}
      - {series: 'rdma_fabric_link_rate_ratio{job="rdma",instance="h",guid="a",node="a",port="1",peer_guid="b",peer_node="b",peer_port="2"}', values: 1x30}
      - {series: 'rdma_fabric_port_rate_bytes_per_second{job="rdma",instance="h",guid="a",node="a",port="1"}', values: 25000000000x30}
      - {series: 'rdma_fabric_port_errors_total{job="rdma",instance="h",guid="a",node="a",port="1",counter="symbol_error"}', values: 0+10x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: a dead exporter is not also a dead port
    interval: 1m
    input_series:
      - {series: 'up{job="rdma",instance="h"}', values: 1 0x30}
      - {series: 'rdma_up{job="rdma",instance="h"}', values: 1 stale}
      - {series: 'rdma_port_state{job="rdma",instance="h",device="mlx5_0",port="1"}', values: 4 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RDMAExporterDown"}', value: 1}

  - name: ports that go down or vanish
    interval: 1m
    input_series:
      - {series: 'rdma_port_state{job="rdma",instance="h",device="mlx5_0",port="1"}', values: 4 1x10}
      - {series: 'rdma_port_state{job="rdma",instance="h",device="mlx5_1",port="1"}', values: 4 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, device) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RDMAPortDown",device="mlx5_0"}', value: 1}
          - {labels: '{alertname="RDMAPortDown",device="mlx5_1"}', value: 1}

  - name: a host's counters
    interval: 1m
    input_series:
      - {series: 'rdma_port_errors_total{job="rdma",instance="h",device="mlx5_0",port="1",counter="port_rcv_errors"}', values: 0+1x20}
      - {series: 'rdma_port_driver_events_total{job="rdma",instance="h",device="mlx5_0",port="1",counter="rx_crc_errors"}', values: 0+1x20}
      - {series: 'rdma_port_driver_events_total{job="rdma",instance="h",device="mlx5_0",port="1",counter="packet_seq_err"}', values: 0+600x20}
      - {series: 'rdma_port_saturated{job="rdma",instance="h",device="mlx5_0",port="1",counter="symbol_error"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, counter) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RDMAPortErrors",counter="port_rcv_errors"}', value: 1}
          - {labels: '{alertname="RDMAPortErrors",counter="rx_crc_errors"}', value: 1}
          - {labels: '{alertname="RDMAPacketLoss",counter="packet_seq_err"}', value: 1}
          - {labels: '{alertname="RDMAPortCounterSaturated",counter="symbol_error"}', value: 1}

  - name: a subnet that cannot be read, and then only in part
    interval: 1m
    input_series:
      - {series: 'rdma_fabric_up{job="rdma",instance="h"}', values: 0x5 1x10}
      - {series: 'rdma_fabric_discovery_warnings{job="rdma",instance="h"}', values: _x6 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RDMAFabricUnreadable"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="RDMAFabricUnreadable"}', value: 1}

  - name: a dead switch is not also its dead links
    interval: 1m
    input_series:
      - {series: 'rdma_fabric_node_up{job="rdma",instance="h",guid="b",node="b"}', values: 0x10}
      - {series: 'rdma_fabric_link_up{job="rdma",instance="h",guid="a",node="a",port="1",peer_guid="b",peer_node="b",peer_port="2"}', values: 0x10}
      - {series: 'rdma_fabric_link_up{job="rdma",instance="h",guid="b",node="b",port="1",peer_guid="c",peer_node="c",peer_port="2"}', values: 0x10}
      - {series: 'rdma_fabric_link_up{job="rdma",instance="h",guid="c",node="c",port="1",peer_guid="d",peer_node="d",peer_port="2"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RDMANodeDown",node="b"}', value: 1}
          - {labels: '{alertname="RDMALinkDown",node="c"}', value: 1}

  - name: no manager
    interval: 1m
    input_series:
      - {series: 'rdma_fabric_managers{job="rdma",instance="h"}', values: 1 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RDMANoSubnetManager"}', value: 1}

  - name: bad links
    interval: 1m
    input_series:
      - {series: 'rdma_fabric_link_rate_ratio{job="rdma",instance="h",guid="a",node="a",port="1",peer_guid="b",peer_node="b",peer_port="2"}', values: 0.25x20}
      - {series: 'rdma_fabric_port_rate_bytes_per_second{job="rdma",instance="h",guid="b",node="b",port="1"}', values: 25000000000x20}
      - {series: 'rdma_fabric_port_errors_total{job="rdma",instance="h",guid="b",node="b",port="1",counter="symbol_error"}', values: 0+15x20}
      - {series: 'rdma_fabric_port_errors_total{job="rdma",instance="h",guid="c",node="c",port="1",counter="link_downed"}', values: 0x15 1x5}
      - {series: 'rdma_fabric_port_errors_total{job="rdma",instance="h",guid="d",node="d",port="1",counter="port_xmit_discards"}', values: 0+5x20}
      - {series: 'rdma_fabric_port_saturated{job="rdma",instance="h",guid="e",node="e",port="1",counter="symbol_error"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RDMALinkSlow",node="a"}', value: 1}
          - {labels: '{alertname="RDMALinkErrors",node="b"}', value: 1}
          - {labels: '{alertname="RDMALinkErrors",node="c"}', value: 1}
          - {labels: '{alertname="RDMALinkDiscards",node="d"}', value: 1}
          - {labels: '{alertname="RDMAFabricCounterSaturated",node="e"}', value: 1}
    alert_rule_test:
      - alertname: RDMALinkSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: rdma, instance: h, guid: a, node: a, port: "1", peer_guid: b, peer_node: b, peer_port: "2"}
            exp_annotations:
              summary: The link from a port 1 to b port 2 runs at 25% of its rate.
              action: Reseat the cable, and replace it if that does not help.
