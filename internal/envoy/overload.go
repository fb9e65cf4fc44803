package envoy

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
)

var (
	refusingStat = regexp.MustCompile(`^overload\.envoy\.load_shed_points\.tcp_listener_accept\.scale_percent$`)
	refusedStat  = regexp.MustCompile(`^overload\.envoy\.load_shed_points\.(tcp_listener_accept|http_connection_manager_decode_headers|connection_pool_new_connection)\.shed_load_count$`)
	overflowStat = regexp.MustCompile(`^listener\.(l\d+)\.downstream_cx_overflow$`)
)

const overloadStats = `(accept\.scale_percent|\.shed_load_count|reset_high_memory_stream\.count|\.downstream_rq_idle_timeout|\.downstream_cx_overflow)$`

// Overload is what one Envoy has done so far to stay within its memory.
type Overload struct {
	// Refusing is set while it takes no new connection or request.
	Refusing bool
	// Refused counts those, and Ended the running ones that it cut.
	Refused, Ended uint64
	// Overflow counts the connections past maxConnections, by the listener's ID.
	Overflow map[string]uint64
}

// Overload reads the statistics of load shedding.
func (a *Admin) Overload(ctx context.Context) (Overload, error) {
	body, err := a.ok(ctx, http.MethodGet, "/stats?format=json&usedonly&filter="+url.QueryEscape(overloadStats))
	if err != nil {
		return Overload{}, err
	}
	var page struct {
		Stats []struct {
			Name  string
			Value uint64
		}
	}
	if err := json.Unmarshal(body, &page); err != nil {
		return Overload{}, fmt.Errorf("parse Envoy's statistics: %w", err)
	}
	o := Overload{Overflow: map[string]uint64{}}
	for _, stat := range page.Stats {
		switch listener := overflowStat.FindStringSubmatch(stat.Name); {
		case listener != nil:
			o.Overflow[listener[1]] = stat.Value
		case refusingStat.MatchString(stat.Name):
			o.Refusing = stat.Value > 0
		case refusedStat.MatchString(stat.Name):
			o.Refused += stat.Value
		default:
			o.Ended += stat.Value
		}
	}
	return o, nil
}
