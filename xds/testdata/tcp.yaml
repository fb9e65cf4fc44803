--- # Listener
default_filter_chain:
  filters:
  - name: http
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
      common_http_protocol_options:
        max_headers_count: 10000
      delayed_close_timeout: 0s
      early_header_mutation_extensions:
      - name: save_proto
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
          mutations:
          - remove: x-certshift-proto
          - append:
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
              header:
                key: x-certshift-proto
                value: '%REQ(x-forwarded-proto)%'
      generate_request_id: false
      http_filters:
      - disabled: true
        name: check
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
          allowed_headers:
            patterns:
            - exact: x-certshift-leaf
            - exact: x-certshift-serials
          charge_cluster_response_stats: false
          clear_route_cache: true
          disallowed_headers:
            patterns:
            - exact: authorization
          emit_client_span: false
          encode_raw_headers: true
          http_service:
            authorization_request:
              headers_to_add:
              - key: x-certshift-question
                value: '%ROUTE_NAME%'
              - key: x-certshift-peer
                value: '%DOWNSTREAM_REMOTE_ADDRESS%'
            authorization_response:
              allowed_client_headers:
                patterns:
                - exact: www-authenticate
              allowed_upstream_headers:
                patterns:
                - exact: x-certshift-cluster
                - exact: x-forwarded-client-cert
              dynamic_metadata_from_headers:
                patterns:
                - exact: x-certshift-leave
            path_override: /
            server_uri:
              cluster: check
              timeout: 10s
              uri: http://check
          status_on_error:
            code: ServiceUnavailable
      - name: router
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          dynamic_stats: false
          suppress_envoy_headers: true
      http_protocol_options:
        accept_http_10: true
        default_host_for_http_10: localhost
        enable_trailers: true
        ignore_http_11_upgrade:
        - prefix: TLS/
      http2_protocol_options:
        allow_connect: true
        initial_connection_window_size: 1073741824
        initial_stream_window_size: 262144
        max_concurrent_streams: 10000
        max_header_field_size_kb: 256
        max_outbound_control_frames: 100000
        max_outbound_frames: 1000000
        override_stream_error_on_invalid_http_message: true
        stream_reset_burst: "100000"
        stream_reset_rate: "10000"
      max_request_headers_kb: 1024
      normalize_path: false
      proxy_100_continue: true
      request_headers_timeout: 60s
      route_config:
        internal_only_headers:
        - x-certshift-cluster
        name: l1.r1.gate
        request_headers_to_remove:
        - x-certshift-cluster
        - x-certshift-proto
        virtual_hosts:
        - domains:
          - '*'
          name: any
          request_headers_to_add:
          - append_action: OVERWRITE_IF_EXISTS_OR_ADD
            header:
              key: x-forwarded-proto
              value: '%REQ(x-certshift-proto)%'
          request_headers_to_remove:
          - x-forwarded-proto
          routes:
          - match:
              connect_matcher: {}
            name: l1.r1.callers/tunnel
            route:
              cluster_header: x-certshift-cluster
              timeout: 0s
              upgrade_configs:
              - connect_config: {}
                upgrade_type: CONNECT
            typed_per_filter_config:
              check:
                '@type': type.googleapis.com/envoy.config.route.v3.FilterConfig
                config: {}
      server_header_transformation: PASS_THROUGH
      stat_prefix: l1inner
      stream_flush_timeout: 0s
      stream_idle_timeout: 0s
      upgrade_configs:
      - upgrade_type: CONNECT
internal_listener: {}
name: l1.r1.gate
per_connection_buffer_limit_bytes: 131072
stat_prefix: l1inner
--- # Listener
address:
  pipe:
    mode: 384
    path: /run/certshift/twin.sock
default_filter_chain:
  filters:
  - name: echo
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo
  transport_socket:
    name: tls
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
      common_tls_context:
        tls_certificate_sds_secret_configs:
        - name: l1.serving
          sds_config:
            ads: {}
            initial_fetch_timeout: 0s
        tls_params:
          ecdh_curves:
          - X25519MLKEM768
          - X25519
          - P-256
          - P-384
          - P-521
          signature_algorithms:
          - ecdsa_secp256r1_sha256
          - ecdsa_secp384r1_sha384
          - ecdsa_secp521r1_sha512
          - ed25519
          - rsa_pss_rsae_sha256
          - rsa_pss_rsae_sha384
          - rsa_pss_rsae_sha512
          - rsa_pkcs1_sha256
          - rsa_pkcs1_sha384
          - rsa_pkcs1_sha512
          tls_maximum_protocol_version: TLSv1_3
          tls_minimum_protocol_version: TLSv1_2
      disable_stateful_session_resumption: true
      disable_stateless_session_resumption: true
      require_client_certificate: false
  transport_socket_connect_timeout: 15s
enable_reuse_port: false
name: l1.twin
stat_prefix: l1twin
--- # Listener
access_log:
- name: connections
  typed_config:
    '@type': type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
    log_format:
      json_format:
        failure: '%DOWNSTREAM_TRANSPORT_FAILURE_REASON%'
        handshake: '%DOWNSTREAM_HANDSHAKE_DURATION%'
        id: l1
        peer: '%DOWNSTREAM_REMOTE_ADDRESS%'
address:
  socket_address:
    address: 127.0.0.1
    port_value: 0
continue_on_listener_filters_timeout: true
default_filter_chain:
  filters:
  - name: tcp
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
      cluster: l1.r1.gate
      idle_timeout: 0s
      max_early_data_bytes: 0
      stat_prefix: l1
      tunneling_config:
        headers_to_add:
        - append_action: OVERWRITE_IF_EXISTS_OR_ADD
          header:
            key: x-certshift-leaf
            value: '%DOWNSTREAM_PEER_CERT%'
        - append_action: OVERWRITE_IF_EXISTS_OR_ADD
          header:
            key: x-certshift-serials
            value: '%DOWNSTREAM_PEER_CHAIN_SERIALS%'
        hostname: upstream:1
      upstream_connect_mode: ON_DOWNSTREAM_TLS_HANDSHAKE
  transport_socket:
    name: tls
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
      common_tls_context:
        combined_validation_context:
          default_validation_context: {}
          validation_context_sds_secret_config:
            name: l1.callers.92b5c1897317ed0d
            sds_config:
              ads: {}
              initial_fetch_timeout: 0s
        tls_certificate_sds_secret_configs:
        - name: l1.serving
          sds_config:
            ads: {}
            initial_fetch_timeout: 0s
        tls_params:
          ecdh_curves:
          - X25519MLKEM768
          - X25519
          - P-256
          - P-384
          - P-521
          signature_algorithms:
          - ecdsa_secp256r1_sha256
          - ecdsa_secp384r1_sha384
          - ecdsa_secp521r1_sha512
          - ed25519
          - rsa_pss_rsae_sha256
          - rsa_pss_rsae_sha384
          - rsa_pss_rsae_sha512
          - rsa_pkcs1_sha256
          - rsa_pkcs1_sha384
          - rsa_pkcs1_sha512
          tls_maximum_protocol_version: TLSv1_3
          tls_minimum_protocol_version: TLSv1_3
      disable_stateful_session_resumption: true
      disable_stateless_session_resumption: true
      require_client_certificate: true
  transport_socket_connect_timeout: 15s
enable_reuse_port: false
listener_filters_timeout: 5s
name: port-4cd623df2b9badca
per_connection_buffer_limit_bytes: 131072
stat_prefix: l1
tcp_keepalive:
  keepalive_interval: 30
  keepalive_probes: 3
  keepalive_time: 30
traffic_direction: INBOUND
--- # Cluster
circuit_breakers:
  thresholds:
  - max_connections: 2147483647
    max_pending_requests: 2147483647
    max_requests: 2147483647
    max_retries: 2147483647
connect_timeout: 15s
load_assignment:
  cluster_name: l1.r1.gate
  endpoints:
  - lb_endpoints:
    - endpoint:
        address:
          envoy_internal_address:
            server_listener_name: l1.r1.gate
name: l1.r1.gate
per_connection_buffer_limit_bytes: 131072
typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
    common_http_protocol_options:
      max_requests_per_connection: 1
    explicit_http_config:
      http2_protocol_options:
        initial_connection_window_size: 1073741824
        initial_stream_window_size: 262144
        max_concurrent_streams: 1
        max_header_field_size_kb: 256
        max_outbound_control_frames: 100000
        max_outbound_frames: 1000000
--- # Cluster
circuit_breakers:
  thresholds:
  - max_connections: 2147483647
    max_pending_requests: 2147483647
    max_requests: 2147483647
    max_retries: 2147483647
connect_timeout: 15s
load_assignment:
  cluster_name: l1.r1.tcp
  endpoints:
  - lb_endpoints:
    - endpoint:
        address:
          pipe:
            path: /run/database.sock
name: l1.r1.tcp
per_connection_buffer_limit_bytes: 131072
--- # Secret
name: l1.callers.92b5c1897317ed0d
validation_context:
  trusted_ca:
    inline_bytes: CA
--- # Secret
name: l1.serving
tls_certificate:
  certificate_chain:
    inline_bytes: SERVING CHAIN
  private_key:
    inline_bytes: SERVING KEY
