package xds

import (
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	extauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	ondemandv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/on_demand/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/certshift/certshift/internal/model"
)

const (
	checkFilterName     = "check"
	awaitFilterName     = "await_cluster"
	reconnectFilterName = "reconnect"
	checkSeconds        = 10
)

// A caller who was never trusted would gain nothing by reconnecting, and would be sent away on every request.
const reconnectScript = `function envoy_on_response(h)
  local info = h:streamInfo()
  local answer = info:dynamicMetadata():get("envoy.filters.http.ext_authz")
  local leave = answer and answer.` + model.LeaveKey + `
  if leave == "` + model.LeaveNow + `" or leave and info:downstreamSslConnection():peerCertificateValidated() then
    info:drainConnectionUponCompletion()
  end
end`

// checkFilters ask the control plane about each request's caller, since Envoy verifies only in the handshake.
func checkFilters() []*hcmv3.HttpFilter {
	return []*hcmv3.HttpFilter{
		checkFilter(model.CallerHeader),
		// An acknowledged cluster may not have reached this worker yet.
		dormantFilter(awaitFilterName, &ondemandv3.OnDemand{Odcds: &ondemandv3.OnDemandCds{Source: fromADS()}}),
		luaFilter(reconnectFilterName, reconnectScript),
	}
}

// checkFilter fails closed, and shows the check no header but these: tokens never reach the control plane.
func checkFilter(headers ...string) *hcmv3.HttpFilter {
	service, shown := controlService(), new(matcherv3.ListStringMatcher)
	service.Timeout = seconds(checkSeconds)
	for _, name := range headers {
		shown.Patterns = append(shown.Patterns, exactly(name))
	}
	return dormantFilter(checkFilterName, &extauthzv3.ExtAuthz{
		Services:                   &extauthzv3.ExtAuthz_GrpcService{GrpcService: service},
		StatusOnError:              &typev3.HttpStatus{Code: typev3.StatusCode_ServiceUnavailable},
		ClearRouteCache:            true,
		AllowedHeaders:             shown,
		ChargeClusterResponseStats: wrapperspb.Bool(false),
		EncodeRawHeaders:           true, // A URL need not be UTF-8.
	})
}

// check makes a route's requests pass the check, whose answer names their cluster. So the rules that admit a
// caller and the certificate shown for them come from one revision, even in the middle of an edit.
func check(route *routev3.Route, l *model.Listener, kind model.Kind) {
	route.GetRoute().ClusterSpecifier = &routev3.RouteAction_ClusterHeader{ClusterHeader: model.ClusterHeader}
	switchOn(route, checkFilterName, pack(&extauthzv3.ExtAuthzPerRoute{Override: &extauthzv3.ExtAuthzPerRoute_CheckSettings{
		CheckSettings: &extauthzv3.CheckSettings{ContextExtensions: map[string]string{model.CheckerKey: l.Checker(), model.KindKey: string(kind)}},
	}}))
}
