package xds

import (
	"net/http"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/certshift/certshift/internal/model"
)

// gated reports whether a tcp listener has rules that Envoy's handshake cannot apply: it matches no subject, and
// refuses everybody once a CRL is past its date. Its check for TCP waits for the caller's first byte, by when an upstream
// that speaks first has spoken. So such connections are tunnelled through an inner listener, which checks the CONNECT.
func gated(l *model.Listener) bool {
	auth := l.Config.ClientAuth()
	return auth != nil && len(auth.CRL)+len(auth.Allow) > 0
}

func gateName(l *model.Listener) string { return l.RevisionName("gate") }

func tcpChain(l *model.Listener) *listenerv3.FilterChain {
	proxy := tcpProxy(l.ID, l.Cluster(model.Tunnel))
	if l.Config.TLS != nil {
		// The upstream never hears of a probe, or of a caller whose handshake fails.
		proxy.UpstreamConnectMode = tcpproxyv3.UpstreamConnectMode_ON_DOWNSTREAM_TLS_HANDSHAKE
		proxy.MaxEarlyDataBytes = wrapperspb.UInt32(0)
	}
	if gated(l) {
		proxy.ClusterSpecifier = &tcpproxyv3.TcpProxy_Cluster{Cluster: gateName(l)}
		proxy.TunnelingConfig = &tcpproxyv3.TcpProxy_TunnelingConfig{Hostname: "upstream:1", HeadersToAdd: []*corev3.HeaderValueOption{
			setHeader(model.LeafHeader, "%DOWNSTREAM_PEER_CERT%"),
			setHeader(model.SerialsHeader, "%DOWNSTREAM_PEER_CHAIN_SERIALS%"),
		}}
	}
	return chain(listenerTLS(l), networkFilter("tcp", proxy))
}

func tcpProxy(statPrefix, cluster string) *tcpproxyv3.TcpProxy {
	return &tcpproxyv3.TcpProxy{StatPrefix: statPrefix, ClusterSpecifier: &tcpproxyv3.TcpProxy_Cluster{Cluster: cluster}, IdleTimeout: never()}
}

func tcpClusters(l *model.Listener) []*clusterv3.Cluster {
	upstream := dialUpstream(l.Cluster(model.Tunnel), l)
	upstream.TransportSocket = upstreamTLS(l, l.Upstream.Certificate)
	if !gated(l) {
		return []*clusterv3.Cluster{upstream}
	}
	// HTTP/2, because a tunnel over HTTP/1 cannot be half closed.
	options := explicitHTTP2(http2Options(1))
	options.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{MaxRequestsPerConnection: wrapperspb.UInt32(1)}
	gate := staticCluster(gateName(l), internalAddress(gateName(l)))
	gate.TypedExtensionProtocolOptions = protocolOptions(options)
	return []*clusterv3.Cluster{upstream, gate}
}

func gateListener(l *model.Listener) *listenerv3.Listener {
	route := tunnel("")
	check(route, l, model.Tunnel)
	manager := tunnelManager(l.ID+model.InnerStats, checkFilter(model.LeafHeader, model.SerialsHeader))
	manager.Http2ProtocolOptions.AllowConnect = true
	manager.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: routeTable(gateName(l), anyHost(route))}
	listener := internalListener(gateName(l), l)
	listener.DefaultFilterChain = chain(nil, networkFilter("http", manager))
	return listener
}

func tunnelManager(statPrefix string, filters ...*hcmv3.HttpFilter) *hcmv3.HttpConnectionManager {
	manager := connectionManager(statPrefix, filters...)
	manager.UpgradeConfigs = []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: http.MethodConnect}}
	manager.DelayedCloseTimeout = never()
	return manager
}
