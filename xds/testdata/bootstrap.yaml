--- # Bootstrap
admin:
  address:
    pipe:
      mode: 384
      path: /run/certshift/envoy.sock
  ignore_global_conn_limit: true
bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config:
    '@type': type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener
dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    grpc_services:
    - envoy_grpc:
        cluster_name: control
    set_node_on_first_message_only: true
  cds_config:
    ads: {}
    initial_fetch_timeout: 0s
  lds_config:
    ads: {}
    initial_fetch_timeout: 0s
layered_runtime:
  layers:
  - name: static
    static_layer:
      overload.premature_reset_total_stream_count: 100000
  - admin_layer: {}
    name: admin
node:
  cluster: certshift
  id: certshift
overload_manager:
  refresh_interval: 60s
  resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: "2147483647"
static_resources:
  clusters:
  - circuit_breakers:
      thresholds:
      - max_connections: 2147483647
        max_pending_requests: 2147483647
        max_requests: 2147483647
        max_retries: 2147483647
    connect_timeout: 15s
    load_assignment:
      cluster_name: control
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              pipe:
                path: /run/certshift/xds.sock
    name: control
    per_connection_buffer_limit_bytes: 131072
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options: {}
  - circuit_breakers:
      thresholds:
      - max_connections: 2147483647
        max_pending_requests: 2147483647
        max_requests: 2147483647
        max_retries: 2147483647
    connect_timeout: 15s
    load_assignment:
      cluster_name: check
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              pipe:
                path: /run/certshift/check.sock
    name: check
    per_connection_buffer_limit_bytes: 131072
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options:
          max_response_headers_kb: 1024
        explicit_http_config:
          http2_protocol_options:
            initial_connection_window_size: 1073741824
            initial_stream_window_size: 262144
            max_concurrent_streams: 2147483647
            max_header_field_size_kb: 256
            max_outbound_control_frames: 100000
            max_outbound_frames: 1000000
stats_config:
  stats_matcher:
    inclusion_list:
      patterns:
      - suffix: .downstream_cx_active
      - suffix: .downstream_cx_total
      - suffix: .downstream_cx_overflow
      - suffix: .downstream_cx_tx_bytes_buffered
      - suffix: .downstream_pre_cx_active
      - suffix: .downstream_rq_active
      - suffix: .downstream_rq_total
      - suffix: .downstream_rq_time
      - suffix: .downstream_rq_1xx
      - suffix: .downstream_rq_2xx
      - suffix: .downstream_rq_3xx
      - suffix: .downstream_rq_4xx
      - suffix: .downstream_rq_5xx
  stats_tags:
  - regex: ^[a-z]+\.((l\d+[a-z]*)\.)
    tag_name: id
  use_all_default_tags: false
watchdogs:
  main_thread_watchdog:
    megamiss_timeout: 60s
    miss_timeout: 30s
  worker_watchdog:
    megamiss_timeout: 60s
    miss_timeout: 30s
