package blackbox

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/certshift/certshift/internal/config"
	"github.com/certshift/certshift/test/internal/harness"
	"github.com/certshift/certshift/test/internal/traffic"
)

const h1, h2 = config.ALPNHTTP1, config.ALPNHTTP2

func dialOffering(t *testing.T, target traffic.Target, want string, offer ...string) *tls.Conn {
	t.Helper()
	conn, err := target.Dial(offer...)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	secure := conn.(*tls.Conn)
	if got := secure.ConnectionState().NegotiatedProtocol; got != want {
		t.Fatalf("a client that offers %q got %q, want %q", offer, got, want)
	}
	return secure
}

func TestALPNGoesByTheListenersOrder(t *testing.T) {
	t.Parallel()
	p := harness.New(t)
	p.Args = []string{"--memory-limit", "1Gi"}
	p.Start()
	streams := p.OpenStreams(p.Target())
	dialOffering(t, p.Target(), h2, h1, h2)

	p.Listener().TLS.ALPN = []string{h1, h2}
	p.Apply()
	dialOffering(t, p.Target(), h2, h2)
	usedConnections(t, p.Target())
	// Under a memory limit, only the chain for HTTP/1 closes after large headers. So this shows that the client is in it.
	conn := dialOffering(t, p.Target(), h1, h2, h1)
	fmt.Fprint(conn, traffic.Head("GET /", "X: "+strings.Repeat("x", 40_000)))
	if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil || response.StatusCode != http.StatusOK || !response.Close {
		t.Errorf("got %+v (error: %v)", response, err)
	}

	p.Listener().TLS.ALPN = []string{h1}
	p.Apply()
	dialOffering(t, p.Target(), "", h2)
	call(t, p.Target(), http.StatusOK)
	check(t, streams.Check())
}

func TestTCPListenerOffersItsUpstreamTheClientsChoice(t *testing.T) {
	t.Parallel()
	for _, allow := range [][]config.Allow{nil, {{CommonName: "client"}}} {
		t.Run(fmt.Sprint("allow ", allow), func(t *testing.T) {
			t.Parallel()
			p := harness.New(t)
			settings := &tls.Config{Certificates: []tls.Certificate{*p.CA.Issue("upstream").TLS()}, NextProtos: []string{"a", "100%", "c"}}
			server, err := tls.Listen("tcp", harness.Port(t), settings)
			check(t, err)
			defer server.Close()
			go func() {
				for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
					if secure := conn.(*tls.Conn); secure.Handshake() == nil {
						fmt.Fprintf(conn, "[%s]", secure.ConnectionState().NegotiatedProtocol)
					}
					conn.Close()
				}
			}()
			l := p.Listener()
			l.Protocol, l.Upstream = config.TCP, config.Upstream{Address: config.Address(server.Addr().String()), TLS: &config.UpstreamTLS{}}
			l.TLS.ClientAuth = &config.ClientAuth{CA: bundles(p.File("ca.crt", p.CA.PEM())), Allow: allow}
			client := p.As(p.CA.Issue("client"))
			p.Start()
			dialOffering(t, client, "", "a", h2)

			l.TLS.ALPN = []string{"100%", "a"}
			p.Apply()
			for offer, want := range map[string]string{"a 100%": "100%", "c a": "a", "c aa": "", "": ""} {
				if got, err := io.ReadAll(dialOffering(t, client, want, strings.Fields(offer)...)); string(got) != "["+want+"]" {
					t.Errorf("a client offered %q, and the upstream chose %s (error: %v)", offer, got, err)
				}
			}
		})
	}
}
