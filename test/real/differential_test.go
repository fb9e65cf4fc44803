//go:build real

package real_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/certshift/certshift/internal/config"
	"github.com/certshift/certshift/test/internal/harness"
	"github.com/certshift/certshift/test/internal/traffic"
)

// route is a way from the clients to a server.
type route string

const (
	directly      route = "directly"
	proxied       route = "through certshift"
	rotatedDuring route = "with a rotation during the call"
	rotatedBefore route = "on a connection from before a rotation" // so that the response tells the client to drain
)

func TestStockClientsGetWhatTheyGetDirectly(t *testing.T) {
	t.Parallel()
	all := scenarios()
	for _, s := range []setup{
		{name: "http", protocol: config.HTTP},
		{name: "http with clientAuth and a TLS upstream", protocol: config.HTTP, clientAuth: true, upstreamTLS: true},
		{name: "tcp with allow", protocol: config.TCP, clientAuth: true, allow: []config.Allow{{CommonName: "client"}}, alpn: []string{"h2", "http/1.1"}},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			b := s.start(t)
			for _, s := range all {
				t.Run(s.name, func(t *testing.T) {
					for _, via := range []route{directly, proxied, rotatedDuring, rotatedBefore} {
						// Every route must give the one right outcome, so two equal failures do not pass.
						for name, got := range b.run(s, via) {
							if got != s.want {
								t.Errorf("%s, %s:\n got %v\nwant %v", name, via, got, s.want)
							}
						}
					}
				})
			}
		})
	}
}

// setup is a kind of listener.
type setup struct {
	name                    string
	protocol                config.Protocol
	clientAuth, upstreamTLS bool
	allow                   []config.Allow
	alpn                    []string
}

// bench is a proxy, a TLS server that needs none, and all of the clients.
type bench struct {
	t          *testing.T
	proxy      *harness.Proxy
	direct     *traffic.Upstream
	http1First config.Address // like the first listener, with the workaround for clients that mishandle GOAWAY
	clients    map[string]client
}

func (s setup) start(t *testing.T) *bench {
	p := harness.New(t)
	creds, serving := credentials{ca: p.CA}, &tls.Config{Certificates: []tls.Certificate{*p.Serving.TLS()}}
	if s.upstreamTLS {
		p.UseTLSUpstream(traffic.UpstreamOptions{})
	}
	first := p.Listener()
	first.Protocol, first.TLS.ALPN = s.protocol, s.alpn
	if s.clientAuth {
		creds.pair, serving.ClientAuth, serving.ClientCAs = p.CA.Issue("client"), tls.RequireAndVerifyClientCert, p.CA.Pool()
		first.TLS.ClientAuth = &config.ClientAuth{CA: []config.Bundle{{File: p.File("client-ca.crt", p.CA.PEM())}}, Allow: s.allow}
	}
	second := p.AddListener("http1-first", p.Secret)
	second.Protocol, second.Upstream = s.protocol, p.Listener().Upstream
	second.TLS.ALPN, second.TLS.ClientAuth = []string{"http/1.1", "h2"}, p.Listener().TLS.ClientAuth
	p.Start()

	b := &bench{t, p, harness.Upstream(t, traffic.UpstreamOptions{TLS: serving}), second.Address, map[string]client{}}
	for _, c := range stockClients() {
		b.clients[c.name] = c.start(t, creds)
	}
	return b
}

// run plays a scenario with all clients at once, so that they share one rotation and one stall.
func (b *bench) run(s scenario, via route) map[string]outcome {
	ctx, cancel := context.WithTimeout(b.t.Context(), traffic.Patience)
	defer cancel()
	upload := ""
	if s.upload != nil {
		upload = b.proxy.File("upload", s.upload)
	}
	var (
		arrived, ended sync.WaitGroup
		mu             sync.Mutex
		outcomes       = map[string]outcome{}
	)
	rotated, release := context.WithCancel(ctx)
	defer release()
	for _, c := range stockClients() {
		if c.grpc && s.httpOnly {
			continue
		}
		arrived.Add(1)
		arrive := sync.OnceFunc(arrived.Done)
		ended.Go(func() {
			defer arrive()
			var waited atomic.Bool
			got := b.call(ctx, c, s, via, upload, func() { waited.Store(true); arrive(); <-rotated.Done() })
			if got.err != "" && !waited.Load() {
				got.err = "short of the middle: " + got.err // If this call hangs, the others wait for it.
			}
			mu.Lock()
			defer mu.Unlock()
			outcomes[c.name] = got
		})
	}
	if via == rotatedDuring || via == rotatedBefore {
		arrived.Wait()
		rotateAll(b.proxy)
	}
	release()
	ended.Wait()
	return outcomes
}

// call opens a connection with a small request, and then plays the scenario on it.
func (b *bench) call(ctx context.Context, c stock, s scenario, via route, upload string, awaitRotation func()) outcome {
	server, address := b.proxy.Upstream, b.proxy.Listener().Address
	if via == directly {
		server, address = b.direct, config.Address(b.direct.Address)
	} else if via == rotatedBefore && c.mishandlesGOAWAY && b.proxy.Listener().Protocol == config.HTTP {
		address = b.http1First
	}
	id := rand.Text()
	serve := func(name string, handler http.HandlerFunc) (url string) {
		if c.grpc {
			handler = overGRPC(handler)
		}
		path := "/" + id + "/" + name
		server.Handle(path, handler)
		return "https://" + string(address) + path
	}

	var opener atomic.Pointer[http.Request]
	open := serve("open", func(_ http.ResponseWriter, r *http.Request) {
		opener.Store(r)
		if via == rotatedBefore {
			awaitRotation()
		}
	})
	x := &exchange{middle: awaitRotation}
	play := serve("play", func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the other routes would not test what they claim to.
		if via == directly && (r.ProtoMajor != c.http || r.RemoteAddr != opener.Load().RemoteAddr) {
			send(w, fmt.Appendf(nil, "not HTTP/%d on the first connection", c.http))
			return
		}
		s.serve(x, w, r)
	})
	output := b.proxy.Path(id)
	return observe(output, func(read int64) {
		if before := x.read.Swap(read); s.pace != nil {
			s.pace(x, before, read)
		}
	}, func() answer {
		return b.clients[c.name].session(ctx, request{http.MethodGet, open, "", os.DevNull}, request{s.method, play, upload, output})
	})
}
