package xds

import (
	"strings"

	filterstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
)

// hashableString is the factory of the filter state that keeps upstream connection pools apart.
const hashableString = "envoy.hashable_string"

// filterState sets a key to a value, which is a format string.
func filterState(key, factory, value string) *filterstatev3.FilterStateValue {
	return &filterstatev3.FilterStateValue{
		Key:        &filterstatev3.FilterStateValue_ObjectKey{ObjectKey: key},
		FactoryKey: factory,
		Value:      &filterstatev3.FilterStateValue_FormatString{FormatString: format(value)},
	}
}

// sharedState is filter state that the next hop sees too.
func sharedState(key, factory, value string) *filterstatev3.FilterStateValue {
	state := filterState(key, factory, value)
	state.SharedWithUpstream = filterstatev3.FilterStateValue_ONCE
	return state
}

func stateFormat(key string) string { return "%FILTER_STATE(" + key + ":PLAIN)%" }

// literal returns the format string that gives text.
func literal(text string) string { return strings.ReplaceAll(text, "%", "%%") }

func stateIs(key, value string) []*matcherv3.FilterStateMatcher {
	return []*matcherv3.FilterStateMatcher{{Key: key, Matcher: &matcherv3.FilterStateMatcher_StringMatch{StringMatch: exactly(value)}}}
}
