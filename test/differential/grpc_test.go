//go:build load

package differential

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	testgrpc "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/certshift/certshift/test/internal/traffic"
)

// grpcScenarios are grpc-go's client against its server: its interop cases, and calls that stay quiet.
func grpcScenarios() []scenario {
	all := []scenario{
		interopCase("unimplemented_service", func(c *call, conn *grpc.ClientConn) {
			interop.DoUnimplementedService(c.ctx, testgrpc.NewUnimplementedServiceClient(conn))
		}),
		interopCase("unimplemented_method", func(c *call, conn *grpc.ClientConn) { interop.DoUnimplementedMethod(c.ctx, conn) }),
		quietStream(), slowUnary(),
	}
	for name, run := range map[string]func(context.Context, testgrpc.TestServiceClient, ...grpc.CallOption){
		"empty_unary": interop.DoEmptyUnaryCall, "large_unary": interop.DoLargeUnaryCall,
		"client_streaming": interop.DoClientStreaming, "server_streaming": interop.DoServerStreaming,
		"ping_pong": interop.DoPingPong, "empty_stream": interop.DoEmptyStream, "timeout_on_sleeping_server": interop.DoTimeoutOnSleepingServer,
		"cancel_after_begin": interop.DoCancelAfterBegin, "cancel_after_first_response": interop.DoCancelAfterFirstResponse,
		"custom_metadata": interop.DoCustomMetadata, "status_code_and_message": interop.DoStatusCodeAndMessage,
		"special_status_message": interop.DoSpecialStatusMessage,
	} {
		all = append(all, interopCase(name, func(c *call, conn *grpc.ClientConn) { run(c.ctx, testgrpc.NewTestServiceClient(conn)) }))
	}
	return all
}

// onChannel runs a client on a connection of its own, which a rotation has made an old one.
func onChannel(name, want string, client func(*call, *grpc.ClientConn) string) scenario {
	return scenario{name: "gRPC " + name, want: want, run: func(c *call) string {
		security := insecure.NewCredentials()
		if c.grpc.TLS != nil {
			security = credentials.NewTLS(c.grpc.TLS)
		}
		conn, err := grpc.NewClient("passthrough:///127.0.0.1", grpc.WithTransportCredentials(security),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: traffic.Patience}),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.grpc.DialRaw(ctx) }))
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		if _, err := testgrpc.NewTestServiceClient(conn).EmptyCall(c.ctx, &testgrpc.Empty{}); err != nil {
			return err.Error()
		}
		c.rotate()
		return client(c, conn)
	}}
}

// fatalLog is how an interop case says that it has failed.
type fatalLog string

type panickingLogger struct{ grpclog.LoggerV2 }

func (panickingLogger) Fatalln(args ...any) { panic(fatalLog(fmt.Sprint(args...))) }

// interceptFatalLogs keeps a failing interop case from ending the process.
func interceptFatalLogs() {
	grpclog.SetLoggerV2(panickingLogger{grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)})
}

func interopCase(name string, run func(*call, *grpc.ClientConn)) scenario {
	return onChannel(name, "passed", func(c *call, conn *grpc.ClientConn) (outcome string) {
		defer func() {
			if failure := recover(); failure != nil {
				outcome = fmt.Sprint(failure)
			}
		}()
		run(c, conn)
		return "passed"
	})
}

// slowService adds a unary call that takes its time.
type slowService struct{ testgrpc.TestServiceServer }

func (slowService) CacheableUnaryCall(context.Context, *testgrpc.SimpleRequest) (*testgrpc.SimpleResponse, error) {
	time.Sleep(silence)
	return &testgrpc.SimpleResponse{}, nil
}

func slowUnary() scenario {
	return onChannel("slow unary call", "OK", func(c *call, conn *grpc.ClientConn) string {
		// A plain request, whose connections do get PINGs, must not bring them to this call's.
		_, _ = c.grpc.Get(traffic.HTTP2, "/")
		_, err := testgrpc.NewTestServiceClient(conn).CacheableUnaryCall(c.ctx, &testgrpc.SimpleRequest{})
		return status.Code(err).String()
	})
}

func quietStream() scenario {
	return onChannel("quiet stream", "2 messages, then EOF", func(c *call, conn *grpc.ClientConn) string {
		stream, err := testgrpc.NewTestServiceClient(conn).StreamingOutputCall(c.ctx, &testgrpc.StreamingOutputCallRequest{
			ResponseParameters: []*testgrpc.ResponseParameters{{Size: 1}, {Size: 1, IntervalUs: int32(silence.Microseconds())}},
		})
		messages := 0
		for err == nil {
			if _, err = stream.Recv(); err == nil {
				messages++
				c.rotate()
			}
		}
		return fmt.Sprintf("%d messages, then %v", messages, err)
	})
}
