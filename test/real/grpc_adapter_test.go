//go:build real

package real_test

import (
	"bytes"
	"net/http"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// overGRPC serves a handler as a gRPC stream of grpc-go's, so that one scenario fits HTTP and gRPC clients alike.
func overGRPC(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			body, inner := &messages{stream: stream}, r.Clone(stream.Context())
			inner.Body = body
			handler(body, inner)
			return nil
		}))
		defer server.Stop()
		server.ServeHTTP(w, r)
	}
}

// messages is a gRPC stream as a request's body and a response's writer.
type messages struct {
	stream grpc.ServerStream
	unread bytes.Buffer
}

func (*messages) Header() http.Header { return http.Header{} }
func (*messages) WriteHeader(int)     {}
func (*messages) Close() error        { return nil }

func (m *messages) Read(p []byte) (int, error) {
	for m.unread.Len() == 0 {
		var message wrapperspb.BytesValue
		if err := m.stream.RecvMsg(&message); err != nil {
			return 0, err
		}
		m.unread.Write(message.GetValue())
	}
	return m.unread.Read(p)
}

func (m *messages) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, mB) {
		if err := m.stream.SendMsg(wrapperspb.Bytes(piece)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
