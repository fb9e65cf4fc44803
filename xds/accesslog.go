package xds

import (
	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	streamlogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/certshift/certshift/internal/model"
)

// connectionLog writes a model.Connection as each connection ends.
func connectionLog(l *model.Listener) *accesslogv3.AccessLog {
	return jsonLog("connections", l, map[string]string{
		"failure": "%DOWNSTREAM_TRANSPORT_FAILURE_REASON%", "handshake": "%DOWNSTREAM_HANDSHAKE_DURATION%",
	})
}

// failureLog writes a model.Failure for each response that Envoy cannot pass on.
func failureLog(l *model.Listener) *accesslogv3.AccessLog {
	log := jsonLog("failures", l, map[string]string{"status": "%RESPONSE_CODE%", "details": "%RESPONSE_CODE_DETAILS%"})
	log.Filter = flagged("UPE") // upstream protocol error
	return log
}

// flagged matches the responses that have one of Envoy's flags.
func flagged(flags ...string) *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
		ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: flags},
	}}
}

// jsonLog writes the listener's ID, the peer and these fields to standard output.
func jsonLog(name string, l *model.Listener, fields map[string]string) *accesslogv3.AccessLog {
	line := &structpb.Struct{Fields: map[string]*structpb.Value{
		"id": structpb.NewStringValue(l.ID), "peer": structpb.NewStringValue("%DOWNSTREAM_REMOTE_ADDRESS%"),
	}}
	for key, value := range fields {
		line.Fields[key] = structpb.NewStringValue(value)
	}
	return &accesslogv3.AccessLog{Name: name, ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: pack(&streamlogv3.StdoutAccessLog{
		AccessLogFormat: &streamlogv3.StdoutAccessLog_LogFormat{
			LogFormat: &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: line}},
		},
	})}}
}
