package traffic

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/moby/spdystream"
)

const (
	webSocketPath = "/stream/websocket"
	spdyPath      = "/stream/spdy"
)

func serveWebSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	conn := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
	_, _ = io.Copy(conn, conn)
}

func openWebSocket(target Target) (flow, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, target.URL(webSocketPath), &websocket.DialOptions{HTTPClient: &http.Client{Transport: target.Transport(HTTP1)}})
	if err != nil {
		return flow{}, err
	}
	conn := websocket.NetConn(context.Background(), socket, websocket.MessageBinary)
	return flow{next: echoed(conn), close: func() { _ = socket.CloseNow() }}, nil
}

// upgraded is a connection, with whatever was read from it beyond the HTTP header.
type upgraded struct {
	net.Conn
	buffered io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.buffered.Read(p) }

func serveSPDY(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost || r.Header.Get("Upgrade") != "SPDY/3.1" {
		http.Error(w, "upstream: not a POST with a SPDY/3.1 upgrade", http.StatusBadRequest)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(r.Context(), func() { conn.Close() })()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
	if session, err := spdystream.NewConnection(upgraded{conn, buffered}, true); err == nil {
		session.Serve(spdystream.MirrorStreamHandler)
	}
}

// openSPDY upgrades as the API server does for `kubectl exec`.
func openSPDY(target Target) (flow, error) {
	conn, err := target.Dial("http/1.1")
	if err != nil {
		return flow{}, err
	}
	hangUp := func() { conn.Close() }
	defer time.AfterFunc(Patience, hangUp).Stop()
	stream, err := startSPDY(conn, target.host())
	if err != nil {
		hangUp()
		return flow{}, err
	}
	return flow{next: echoed(stream), close: hangUp}, nil
}

func startSPDY(conn net.Conn, host string) (*spdystream.Stream, error) {
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 0\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n", spdyPath, host)
	buffered := bufio.NewReader(conn)
	response, err := http.ReadResponse(buffered, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, fmt.Errorf("got %s", response.Status)
	}
	session, err := spdystream.NewConnection(upgraded{conn, buffered}, false)
	if err != nil {
		return nil, err
	}
	go session.Serve(spdystream.NoOpStreamHandler)
	stream, err := session.CreateStream(http.Header{}, nil, false)
	if err != nil {
		return nil, err
	}
	return stream, stream.WaitTimeout(Patience)
}
