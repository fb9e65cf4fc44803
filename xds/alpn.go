package xds

import (
	"slices"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// alpnChain is the filter chain for the clients that offer a protocol.
type alpnChain struct {
	protocol string
	chain    *listenerv3.FilterChain
}

// chooseByALPN picks a chain in our order of preference, as the handshake picks the protocol. A chain's own match
// would go by the client's order.
func chooseByALPN(listener *listenerv3.Listener, otherwise *listenerv3.FilterChain, choices []alpnChain) {
	otherwise.Name = "default"
	listener.FilterChains = []*listenerv3.FilterChain{otherwise}
	if len(choices) == 0 {
		return
	}
	offered := &xdscorev3.TypedExtensionConfig{Name: "alpn", TypedConfig: pack(&networkinputsv3.ApplicationProtocolInput{})}
	list := new(xdsmatcherv3.Matcher_MatcherList)
	for _, choice := range choices {
		if !slices.Contains(listener.FilterChains, choice.chain) {
			choice.chain.Name = "alpn-" + choice.protocol
			listener.FilterChains = append(listener.FilterChains, choice.chain)
		}
		list.Matchers = append(list.Matchers, &xdsmatcherv3.Matcher_MatcherList_FieldMatcher{
			Predicate: &xdsmatcherv3.Matcher_MatcherList_Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{
				SinglePredicate: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate{
					Input: offered,
					Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{
						ValueMatch: &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Contains{Contains: "'" + choice.protocol + "'"}},
					},
				},
			}},
			OnMatch: useChain(choice.chain),
		})
	}
	listener.FilterChainMatcher = &xdsmatcherv3.Matcher{MatcherType: &xdsmatcherv3.Matcher_MatcherList_{MatcherList: list}, OnNoMatch: useChain(otherwise)}
}

func useChain(c *listenerv3.FilterChain) *xdsmatcherv3.Matcher_OnMatch {
	return &xdsmatcherv3.Matcher_OnMatch{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{
		Action: &xdscorev3.TypedExtensionConfig{Name: c.GetName(), TypedConfig: pack(wrapperspb.String(c.GetName()))},
	}}
}
