package xds

import (
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	forwardclusterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dynamic_forward_proxy/v3"
	dnscachev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/dynamic_forward_proxy/v3"
	forwardfilterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/dynamic_forward_proxy/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	sniforwardv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/sni_dynamic_forward_proxy/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/certshift/certshift/internal/model"
)

// dnsCache holds the targets of a connect listener, those given by IP too.
func dnsCache() *dnscachev3.DnsCacheConfig {
	const targets = 1 << 18
	return &dnscachev3.DnsCacheConfig{
		Name:                   "targets",
		DnsLookupFamily:        clusterv3.Cluster_ALL,
		MaxHosts:               wrapperspb.UInt32(targets),
		DnsCacheCircuitBreaker: &dnscachev3.DnsCacheCircuitBreakers{MaxPendingRequests: wrapperspb.UInt32(targets)},
		// A name that failed is asked again soon, so that a node works as soon as its name does.
		DnsFailureRefreshRate: &clusterv3.Cluster_RefreshRate{BaseInterval: seconds(1), MaxInterval: seconds(5)},
	}
}

func resolveFilter() *hcmv3.HttpFilter {
	return httpFilter("resolve", &forwardfilterv3.FilterConfig{
		ImplementationSpecifier:         &forwardfilterv3.FilterConfig_DnsCacheConfig{DnsCacheConfig: dnsCache()},
		AllowDynamicHostFromFilterState: true,
	})
}

func resolveTargetFilter(l *model.Listener) *listenerv3.Filter {
	return networkFilter("resolve", &sniforwardv3.FilterConfig{
		DnsCacheConfig: dnsCache(),
		PortSpecifier:  &sniforwardv3.FilterConfig_PortValue{PortValue: uint32(l.Config.Kubelets.Port)}, // A validated port.
	})
}

// forwardCluster dials whatever target the connection names.
func forwardCluster(name string, l *model.Listener, verified bool) *clusterv3.Cluster {
	cluster := uncappedCluster(name, l.Memory)
	cluster.LbPolicy = clusterv3.Cluster_CLUSTER_PROVIDED
	cluster.UpstreamConnectionOptions = probeQuietPeers(l.Config.Upstream.Keepalive)
	cluster.ClusterDiscoveryType = &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
		Name: "envoy.clusters.dynamic_forward_proxy",
		TypedConfig: pack(&forwardclusterv3.ClusterConfig{
			ClusterImplementationSpecifier: &forwardclusterv3.ClusterConfig_DnsCacheConfig{DnsCacheConfig: dnsCache()},
			AllowInsecureClusterOptions:    !verified,
		}),
	}}
	return cluster
}

func forwardHTTPCluster(name string, l *model.Listener, kind model.Kind, credentials model.Upstream) *clusterv3.Cluster {
	verified := len(credentials.CAs) > 0
	options := upstreamHTTP(l, kind)
	options.UpstreamHttpProtocolOptions = &corev3.UpstreamHttpProtocolOptions{AutoSni: verified, AutoSanValidation: verified}
	cluster := forwardCluster(name, l, verified)
	cluster.UpstreamBindConfig = upstreamSocket(l, kind)
	cluster.ConnectionPoolPerDownstreamConnection = l.PoolPerClient(kind)
	cluster.TypedExtensionProtocolOptions = protocolOptions(options)
	cluster.TransportSocket = transportSocket("tls", clientTLS(credentials.Certificate, credentials.CAs))
	return cluster
}
