// Package callers decides, request by request, who a caller is, and mints the certificates that stand for callers upstream.
package callers

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	statusv1 "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/certshift/certshift/internal/model"
)

// Service answers Envoy's checks. Its zero value knows no listener, and so refuses everything.
type Service struct {
	authv3.UnimplementedAuthorizationServer
	mu       sync.RWMutex
	checkers map[string]*Checker
}

// Set makes a checker answer under a name from now on.
func (s *Service) Set(name string, c *Checker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.checkers == nil {
		s.checkers = map[string]*Checker{}
	}
	s.checkers[name] = c
}

// Remove forgets a checker, unless another has taken its name.
func (s *Service) Remove(name string, c *Checker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.checkers[name] == c {
		delete(s.checkers, name)
	}
}

// Check implements Envoy's external authorization. On an error Envoy refuses the request.
func (s *Service) Check(_ context.Context, request *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	attributes := request.GetAttributes()
	name, kind := attributes.GetContextExtensions()[model.CheckerKey], model.Kind(attributes.GetContextExtensions()[model.KindKey])
	s.mu.RLock()
	checker := s.checkers[name]
	s.mu.RUnlock()
	if checker == nil {
		return nil, fmt.Errorf("no rules for %q", name)
	}

	var v verdict
	if kind == model.Tunnel {
		v = checker.judgeTunnel(header(attributes, model.LeafHeader), header(attributes, model.SerialsHeader))
	} else {
		v = checker.judge(header(attributes, model.CallerHeader), time.Now())
	}
	checker.policy.Checked(v.result, v.why, func() string { return peer(attributes) })
	switch v.result {
	case Refused:
		return deny(typev3.StatusCode_Unauthorized, "the client certificate is missing or no longer trusted; reconnect with a valid one", v), nil
	case Forbidden:
		return deny(typev3.StatusCode_Forbidden, "this client certificate is not allowed here", v), nil
	default:
		cluster, err := checker.policy.Cluster(v.caller, kind)
		if err != nil {
			return nil, err
		}
		return admit(cluster, v), nil
	}
}

func header(attributes *authv3.AttributeContext, name string) []byte {
	for _, h := range attributes.GetRequest().GetHttp().GetHeaderMap().GetHeaders() {
		if h.GetKey() == name {
			return h.GetRawValue()
		}
	}
	return nil
}

func peer(attributes *authv3.AttributeContext) string {
	address := attributes.GetSource().GetAddress().GetSocketAddress()
	if address == nil {
		return "local"
	}
	return net.JoinHostPort(address.GetAddress(), strconv.Itoa(int(address.GetPortValue())))
}

func admit(cluster string, v verdict) *authv3.CheckResponse {
	ok := &authv3.OkHttpResponse{Headers: []*corev3.HeaderValueOption{overwrite(model.ClusterHeader, cluster)}}
	if v.description == "" {
		ok.HeadersToRemove = []string{model.CallerHeader}
	} else {
		ok.Headers = append(ok.Headers, overwrite(model.CallerHeader, v.description))
	}
	return &authv3.CheckResponse{
		Status:          &statusv1.Status{Code: int32(codes.OK)},
		HttpResponse:    &authv3.CheckResponse_OkResponse{OkResponse: ok},
		DynamicMetadata: leaveMetadata(v),
	}
}

func deny(code typev3.StatusCode, text string, v verdict) *authv3.CheckResponse {
	return &authv3.CheckResponse{
		Status: &statusv1.Status{Code: int32(codes.PermissionDenied)},
		HttpResponse: &authv3.CheckResponse_DeniedResponse{DeniedResponse: &authv3.DeniedHttpResponse{
			Status: &typev3.HttpStatus{Code: code},
			Body:   "certshift: " + text + "\n",
		}},
		DynamicMetadata: leaveMetadata(v),
	}
}

func overwrite(name, value string) *corev3.HeaderValueOption {
	return &corev3.HeaderValueOption{
		Header:       &corev3.HeaderValue{Key: name, Value: value},
		AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
	}
}

func leaveMetadata(v verdict) *structpb.Struct {
	if v.leave == "" {
		return nil
	}
	return &structpb.Struct{Fields: map[string]*structpb.Value{model.LeaveKey: structpb.NewStringValue(v.leave)}}
}
