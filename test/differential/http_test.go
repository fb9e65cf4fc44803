//go:build load

package differential

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/certshift/certshift/test/internal/traffic"
)

// httpScenarios are net/http's client against its server.
func httpScenarios() (all []scenario) {
	for _, protocol := range traffic.Protocols() {
		first := len(all)
		for _, size := range sizes() {
			for _, declared := range []bool{true, false} {
				all = append(all, download(protocol, size, declared), upload(protocol, size, declared))
			}
		}
		// The tail must lie in the proxy: past the client's HTTP/2 window of 4 MiB, or past what the sockets hold.
		for _, size := range []int{100_000, 1_000_000, 3_000_000, 4<<20 + 30_000, 4<<20 + 200_000} {
			all = append(all, unevenReader(protocol, "stalled", stalled, size))
		}
		all = append(all, stalledSocket(protocol, 1_000_000), stalledSocket(protocol, 3_000_000))
		all = append(all, unevenReader(protocol, "slow", slow, 5_000_000), stalledServer(protocol),
			earlyResponse(protocol, true), earlyResponse(protocol, false), serverAborts(protocol), serverAbortsAtOnce(protocol),
			clientCancels(protocol), fullDuplex(protocol), trailers(protocol), silentResponse(protocol))
		for _, method := range []string{http.MethodHead, http.MethodDelete, "LIST", "lower-case", "X!#$%&'*+.^_`|~9"} {
			all = append(all, anyMethod(protocol, method))
		}
		for i := range all[first:] {
			all[first+i].name += " over " + string(protocol)
		}
	}
	return all
}

// request makes one on a connection of its own, which a rotation has made an old one.
func (c *call) request(protocol traffic.Protocol, r *http.Request, handler http.HandlerFunc) (*http.Response, error) {
	var err error
	if r.URL, err = url.Parse(c.http.URL(c.serve(handler))); err != nil {
		return nil, err
	}
	transport := c.http.Transport(protocol)
	if c.socket != nil {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := c.http.DialRaw(ctx)
			if err != nil {
				return nil, err
			}
			return c.socket(conn), nil
		}
	}
	conn, err := transport.NewClientConn(c.ctx, r.URL.Scheme, r.URL.Host)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(c.ctx, func() { conn.Close() })
	// The first request shows that the proxy has accepted the connection.
	first := newRequest(http.MethodGet, nil).WithContext(c.ctx)
	first.URL = r.URL.JoinPath("..", c.serve(func(http.ResponseWriter, *http.Request) {}))
	if response, err := conn.RoundTrip(first); err != nil {
		return nil, err
	} else if response.Body.Close(); response.Close || protocol == traffic.HTTP2 && conn.Available() == 0 {
		return c.request(protocol, r, handler) // Another scenario's rotation has drained it already.
	}
	c.rotate()
	return conn.RoundTrip(r.WithContext(c.ctx))
}

func newRequest(method string, body io.Reader) *http.Request {
	r := &http.Request{Method: method, Header: http.Header{}}
	if body != nil {
		r.Body = io.NopCloser(body)
	}
	return r
}

// post has a body of a declared length or of an unknown one.
func post(body io.Reader, size int, declared bool) *http.Request {
	r := newRequest(http.MethodPost, body)
	if r.ContentLength = int64(size); !declared {
		r.ContentLength = -1
	} else if size == 0 {
		r.Body = http.NoBody
	}
	return r
}

// outcome is a response's status and what read makes of its body.
func outcome(response *http.Response, err error, read func(io.Reader) string) string {
	if err != nil {
		return "no response"
	}
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", read(response.Body))
}

func text(r io.Reader) string {
	data, err := io.ReadAll(r)
	if err != nil {
		return string(data) + ", then an error"
	}
	return string(data)
}

func ignore(io.Reader) string { return "" }

func sending(size int, declared bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if declared {
			w.Header().Set("Content-Length", strconv.Itoa(size))
		} else {
			w.(http.Flusher).Flush()
		}
		_, _ = w.Write(payload(size))
	}
}

func download(protocol traffic.Protocol, size int, declared bool) scenario {
	return scenario{name: fmt.Sprintf("download of %d bytes, declared %t,", size, declared), want: "200 " + whole(size), run: func(c *call) string {
		defer inTurn(size)()
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), sending(size, declared))
		return outcome(response, err, func(body io.Reader) string { return drain(pausing(body, size/2, c.rotate)) })
	}}
}

func upload(protocol traffic.Protocol, size int, declared bool) scenario {
	return scenario{name: fmt.Sprintf("upload of %d bytes, declared %t,", size, declared), want: "200 " + whole(size), run: func(c *call) string {
		defer inTurn(size)()
		body := pausing(bytes.NewReader(payload(size)), size/2, c.rotate)
		response, err := c.request(protocol, post(body, size, declared), func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, drain(r.Body)) })
		return outcome(response, err, text)
	}}
}

func unevenReader(protocol traffic.Protocol, name string, pace func(io.Reader) io.Reader, size int) scenario {
	return scenario{name: fmt.Sprintf("%s reader of %d bytes", name, size), want: "200 " + whole(size), run: func(c *call) string {
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), sending(size, true))
		return outcome(response, err, func(body io.Reader) string { return drain(pace(body)) })
	}}
}

// stalledSocket stops reading below TLS, as a client with one thread does, and then reads slowly. Over HTTP/2 its window
// updates come late, and a proxy that has closed by then answers with a reset, which drops the tail.
func stalledSocket(protocol traffic.Protocol, size int) scenario {
	return scenario{name: fmt.Sprintf("stalled socket with %d bytes", size), want: "200 " + whole(size), run: func(c *call) string {
		var stalling atomic.Bool
		c.socket = func(conn net.Conn) net.Conn {
			// What has reached the client's kernel would outlast a reset.
			_ = conn.(interface{ SetReadBuffer(bytes int) error }).SetReadBuffer(128 << 10)
			return &unevenSocket{conn, stalled(slow(conn)), &stalling}
		}
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), func(w http.ResponseWriter, _ *http.Request) {
			stalling.Store(true)
			w.(http.Flusher).Flush()
			time.Sleep(stall) // So the response ends after any timer that its head has started.
			_, _ = w.Write(payload(size))
		})
		return outcome(response, err, drain)
	}}
}

type unevenSocket struct {
	net.Conn
	uneven io.Reader
	on     *atomic.Bool
}

func (s *unevenSocket) Read(p []byte) (int, error) {
	if s.on.Load() {
		return s.uneven.Read(p)
	}
	return s.Conn.Read(p)
}

func stalledServer(protocol traffic.Protocol) scenario {
	const size = 5_000_000
	return scenario{name: "upload to a stalled server", want: "200 " + whole(size), run: func(c *call) string {
		response, err := c.request(protocol, post(bytes.NewReader(payload(size)), size, true), func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, drain(stalled(r.Body)))
		})
		return outcome(response, err, text)
	}}
}

// refusing answers at once. It then reads the body, or a direct call too could lose the answer to a reset.
func refusing(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Content-Length", "9")
	w.WriteHeader(http.StatusRequestEntityTooLarge)
	fmt.Fprint(w, "too large")
	if r.ProtoMajor == 1 && control.Flush() == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func earlyResponse(protocol traffic.Protocol, declared bool) scenario {
	return scenario{name: fmt.Sprintf("early 413, declared %t,", declared), want: "413 too large", run: func(c *call) string {
		defer inTurn(largest)()
		response, err := c.request(protocol, post(bytes.NewReader(payload(largest)), largest, declared), refusing)
		return outcome(response, err, text)
	}}
}

func serverAborts(protocol traffic.Protocol) scenario {
	const size = 300_000
	return scenario{name: "server aborts in mid-response", want: "200 " + whole(size) + ", then an error", run: func(c *call) string {
		read := make(chan struct{})
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), func(w http.ResponseWriter, r *http.Request) {
			sending(size, false)(w, r)
			w.(http.Flusher).Flush()
			await(c.ctx, read)
			panic(http.ErrAbortHandler)
		})
		return outcome(response, err, func(body io.Reader) string { return drain(pausing(body, size, func() { c.rotate(); close(read) })) })
	}}
}

func serverAbortsAtOnce(protocol traffic.Protocol) scenario {
	return scenario{name: "server aborts before its response", want: "no response", run: func(c *call) string {
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		return outcome(response, err, ignore)
	}}.except("No response", parsesHTTP, "50[023] ")
}

func clientCancels(protocol traffic.Protocol) scenario {
	return scenario{name: "client cancels", want: "200 the server is told", run: func(c *call) string {
		told := make(chan string, 1)
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			told <- "the server is told"
		})
		return outcome(response, err, func(io.Reader) string {
			c.rotate()
			response.Body.Close()
			return await(c.ctx, told)
		})
	}}
}

// fullDuplex sends each part only once the one before has come back.
func fullDuplex(protocol traffic.Protocol) scenario {
	const part, parts = 1000, 3
	return scenario{name: "full duplex", want: "200 " + whole(part*parts), run: func(c *call) string {
		body, feed := io.Pipe()
		defer feed.Close()
		go func() { _, _ = feed.Write(payload(part)) }()
		response, err := c.request(protocol, post(body, 0, false), func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			for n := int64(part); n == part; _ = control.Flush() {
				n, _ = io.CopyN(w, r.Body, part)
			}
		})
		return outcome(response, err, func(echo io.Reader) string {
			for sent := part; sent < part*parts; sent += part {
				echo = pausing(echo, sent, func() {
					c.rotate()
					_, _ = feed.Write(noise()[sent : sent+part])
				})
			}
			return drain(pausing(echo, part*parts, func() { feed.Close() }))
		})
	}}
}

func trailers(protocol traffic.Protocol) scenario {
	const size = 100_000
	return scenario{name: "trailers both ways", want: "200 " + whole(size) + " and sent", run: func(c *call) string {
		r := post(bytes.NewReader(payload(size)), size, false)
		r.Trailer = http.Header{"Checksum": {"sent"}}
		response, err := c.request(protocol, r, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
			w.Header().Set(http.TrailerPrefix+"Checksum", r.Trailer.Get("Checksum"))
		})
		return outcome(response, err, func(body io.Reader) string { return drain(body) + " and " + response.Trailer.Get("Checksum") })
	}}
}

func silentResponse(protocol traffic.Protocol) scenario {
	return scenario{name: "silence in a response", want: "200 first last", run: func(c *call) string {
		response, err := c.request(protocol, newRequest(http.MethodGet, nil), func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "first ")
			w.(http.Flusher).Flush()
			time.Sleep(silence)
			fmt.Fprint(w, "last")
		})
		return outcome(response, err, func(body io.Reader) string { return text(pausing(body, 1, c.rotate)) })
	}}
}

func anyMethod(protocol traffic.Protocol, method string) scenario {
	return scenario{name: "method " + method, want: "200 " + method, run: func(c *call) string {
		response, err := c.request(protocol, newRequest(method, nil), func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Method", r.Method) })
		return outcome(response, err, func(io.Reader) string { return response.Header.Get("Method") })
	}}
}
