package xds

import (
	"math"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	overloadv3 "github.com/envoyproxy/go-control-plane/envoy/config/overload/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	connectionsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/downstream_connections/v3"
	fixedheapv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/fixed_heap/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/certshift/certshift/internal/memlimit"
)

// The steps by which Envoy sheds load, in percent of its heap's room. The rest is for the kernel's socket buffers,
// which a cgroup counts too, and for what arrives between two looks at the heap.
const (
	shedLargestAt = 45
	refuseNewAt   = 62
	cutSendersAt  = 82
)

const (
	heapMonitor = "envoy.resource_monitors.fixed_heap"
	// heapScale puts the monitor's full scale far above any threshold. Envoy resets streams only when the action's
	// value changes, so one that has saturated would stop.
	heapScale = 500
)

// overloadManager has a global connection limit only to stop Envoy's warning that there is none.
// Each listener has a limit of its own.
func overloadManager(limit memlimit.Limit) *overloadv3.OverloadManager {
	manager := &overloadv3.OverloadManager{
		RefreshInterval: seconds(60),
		ResourceMonitors: []*overloadv3.ResourceMonitor{
			monitor("envoy.resource_monitors.global_downstream_max_connections",
				&connectionsv3.DownstreamConnectionsConfig{MaxActiveDownstreamConnections: math.MaxInt32}),
		},
	}
	if limit > 0 {
		limitMemory(manager, limit)
	}
	return manager
}

// limitMemory makes Envoy shed load before it reaches the limit, at which the kernel would end every stream.
func limitMemory(manager *overloadv3.OverloadManager, limit memlimit.Limit) {
	manager.RefreshInterval = durationpb.New(limit.CheckEvery())
	manager.ResourceMonitors = append(manager.ResourceMonitors,
		monitor(heapMonitor, &fixedheapv3.FixedHeapConfig{MaxHeapSizeBytes: uint64(limit.Heap(heapScale))}))
	// Streams are ranked in eight powers of two, from 1 KiB.
	manager.BufferFactoryConfig = &overloadv3.BufferFactoryConfig{MinimumAccountToTrackPowerOfTwo: 10}
	manager.Actions = []*overloadv3.OverloadAction{
		{Name: "envoy.overload_actions.reset_high_memory_stream", Triggers: []*overloadv3.Trigger{{
			Name:         heapMonitor,
			TriggerOneof: &overloadv3.Trigger_Scaled{Scaled: &overloadv3.ScaledTrigger{ScalingThreshold: pressure(shedLargestAt), SaturationThreshold: 1}},
		}}},
		// Those ranks leave out headers. Requests with large or unfinished ones are shed by their idle timer.
		{Name: "envoy.overload_actions.reduce_timeouts", Triggers: above(shedLargestAt), TypedConfig: pack(&overloadv3.ScaleTimersOverloadActionConfig{
			TimerScaleFactors: []*overloadv3.ScaleTimersOverloadActionConfig_ScaleTimer{{
				Timer:          overloadv3.ScaleTimersOverloadActionConfig_HTTP_DOWNSTREAM_STREAM_IDLE,
				OverloadAdjust: &overloadv3.ScaleTimersOverloadActionConfig_ScaleTimer_MinTimeout{MinTimeout: durationpb.New(100 * time.Millisecond)},
			}},
		})},
		{Name: "envoy.overload_actions.shrink_heap", Triggers: above(shedLargestAt / 2), TypedConfig: pack(&overloadv3.ShrinkHeapConfig{
			TimerInterval: seconds(1), MaxUnfreedMemoryBytes: wrapperspb.UInt64(uint64(limit.Heap(5))),
		})},
	}
	for _, point := range []struct {
		name    string
		percent int
	}{
		{"tcp_listener_accept", refuseNewAt},
		{"http_connection_manager_decode_headers", refuseNewAt},
		{"connection_pool_new_connection", refuseNewAt},
		// The last resort, since these cannot tell a large consumer from any other client that sends.
		{"http1_server_abort_dispatch", cutSendersAt},
		{"http2_server_go_away_and_close_on_dispatch", cutSendersAt + 5},
		{"tcp_proxy_on_data", cutSendersAt + 5},
	} {
		manager.LoadshedPoints = append(manager.LoadshedPoints, &overloadv3.LoadShedPoint{Name: "envoy.load_shed_points." + point.name, Triggers: above(point.percent)})
	}
}

// idleUntilShed is an idle timeout that runs out only when load is shed. A request has it while its headers arrive.
// Then its route switches it off, unless the headers are large.
func idleUntilShed(limit memlimit.Limit) *durationpb.Duration {
	if limit == 0 {
		return never()
	}
	return durationpb.New(365 * 24 * time.Hour)
}

// shedReplies have no body, and say why in a header. Over HTTP/2 a body waits for the client's window, and the
// request that was to be shed would stay in memory with it.
func shedReplies() *hcmv3.LocalReplyConfig {
	return &hcmv3.LocalReplyConfig{Mappers: []*hcmv3.ResponseMapper{{
		Filter:       flagged("OM", "SI", "UO"), // overload manager, stream idle, upstream overflow
		Body:         inlineText(""),
		HeadersToAdd: []*corev3.HeaderValueOption{setHeader("x-certshift-shed", "memory")},
	}}}
}

func monitor(name string, m proto.Message) *overloadv3.ResourceMonitor {
	return &overloadv3.ResourceMonitor{Name: name, ConfigType: &overloadv3.ResourceMonitor_TypedConfig{TypedConfig: pack(m)}}
}

func pressure(percent int) float64 { return float64(percent) / heapScale }

func above(percent int) []*overloadv3.Trigger {
	return []*overloadv3.Trigger{{Name: heapMonitor, TriggerOneof: &overloadv3.Trigger_Threshold{Threshold: &overloadv3.ThresholdTrigger{Value: pressure(percent)}}}}
}
