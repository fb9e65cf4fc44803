package traffic

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
)

// http1Conn is an HTTP/1.1 connection that ends only if the server ends it. net/http gives one up when its writing
// goroutine is 50 ms late, which on a busy machine would pass for the proxy's doing.
type http1Conn struct {
	net.Conn
	replies *bufio.Reader
	told    atomic.Bool // a response said `Connection: close`
}

func (c *http1Conn) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.told.Load() {
		return nil, errors.New("the server has closed the connection")
	}
	keep := context.AfterFunc(request.Context(), func() { c.Close() })
	// The response may come before the body has gone, and says more about a failure than the write does.
	go func() { _ = request.Write(c.Conn) }()
	response, err := http.ReadResponse(c.replies, request)
	for err == nil && response.StatusCode == http.StatusContinue {
		response, err = http.ReadResponse(c.replies, request)
	}
	if err != nil {
		keep()
		c.Close()
		return nil, errors.Join(err, request.Context().Err())
	}
	if secure, ok := c.Conn.(*tls.Conn); ok {
		response.TLS = new(secure.ConnectionState())
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		keep()
		response.Body = upgraded{c.Conn, c.replies}
		return response, nil
	}
	c.told.Store(response.Close)
	response.Body = &http1Body{Reader: response.Body, conn: c, keep: keep}
	return response, nil
}

type http1Body struct {
	io.Reader
	conn  *http1Conn
	keep  func() bool // parts the connection from the request's context
	ended atomic.Bool
}

func (b *http1Body) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

// Close ends the connection too, unless it can carry another request.
func (b *http1Body) Close() error {
	if b.keep(); b.ended.Load() && !b.conn.told.Load() {
		return nil
	}
	return b.conn.Close()
}

// Head returns the head of an HTTP/1.1 request, from its method and path and any more headers.
func Head(line string, headers ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: localhost"}, headers...), "\r\n") + "\r\n\r\n"
}
