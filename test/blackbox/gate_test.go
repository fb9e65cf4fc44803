package blackbox

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/certshift/certshift/internal/config"
	"github.com/certshift/certshift/internal/pki"
	"github.com/certshift/certshift/test/internal/harness"
	"github.com/certshift/certshift/test/internal/traffic"
)

const greeting = "the server speaks first;"

// serveGreetings starts a TCP server that greets, reads to the end, and sends back what it read.
// It counts the connections that sent anything, which a readiness probe does not.
func serveGreetings(t *testing.T) (address config.Address, heard *atomic.Int64) {
	t.Helper()
	server, err := net.Listen("tcp", harness.Port(t))
	check(t, err)
	t.Cleanup(func() { server.Close() })
	heard = new(atomic.Int64)
	go func() {
		for {
			conn, err := server.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, greeting)
				all, _ := io.ReadAll(conn)
				heard.Add(int64(min(len(all), 1)))
				_, _ = conn.Write(all)
			}()
		}
	}()
	return config.Address(server.Addr().String()), heard
}

// gated prepares a tcp listener that allows the name "allowed", but for one such certificate, which is revoked.
func gated(t *testing.T) (p *harness.Proxy, revoked *pki.Pair, heard *atomic.Int64) {
	t.Helper()
	p = harness.New(t)
	revoked = p.CA.Issue("allowed")
	l := p.Listener()
	l.Protocol = config.TCP
	l.Upstream.Address, heard = serveGreetings(t)
	l.TLS.ClientAuth = &config.ClientAuth{
		CA: bundles(p.File("ca.crt", p.CA.PEM())), Allow: []config.Allow{{CommonName: "allowed"}},
		CRL: bundles(p.File("ca.crl", p.CA.CRL(time.Now().Add(time.Hour), revoked))),
	}
	return p, revoked, heard
}

// exchange sends words and a half-close right after the handshake, and returns all that comes back.
func exchange(target traffic.Target, words string) (string, error) {
	conn, err := target.Dial()
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(traffic.Patience))
	_, _ = io.WriteString(conn, words) // A refused client may have been closed already.
	_ = conn.(*tls.Conn).CloseWrite()
	reply, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return string(reply), err
	}
	return string(reply), nil
}

func greeted(t *testing.T, target traffic.Target) net.Conn {
	t.Helper()
	conn, err := target.Dial()
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(traffic.Patience)))
	_, err = io.ReadFull(conn, make([]byte, len(greeting)))
	check(t, err)
	return conn
}

// A pool of connections to the gate would describe every client as the one that opened it.
func TestTheGateTellsApartClientsThatAreConnectedAtOnce(t *testing.T) {
	t.Parallel()
	const rounds = 30
	p, revoked, heard := gated(t)
	p.Args = []string{"--concurrency", "1"}
	p.Start()
	allowed := p.As(p.CA.Issue("allowed"))
	greeted(t, allowed)
	var clients errgroup.Group
	for name, target := range map[string]traffic.Target{"allowed": allowed, "stranger": p.As(p.CA.Issue("stranger")), "revoked": p.As(revoked)} {
		want := ""
		if name == "allowed" {
			want = greeting + name
		}
		for range rounds {
			clients.Go(func() error {
				if got, err := exchange(target, name); err != nil || got != want {
					return fmt.Errorf("the %s client got %q, want %q (error: %v)", name, got, want, err) //nolint:errorlint // It may be nil.
				}
				return nil
			})
		}
	}
	check(t, clients.Wait())
	if heard.Load() != rounds {
		t.Errorf("the upstream heard from %d clients, and %d were allowed", heard.Load(), rounds)
	}
	for result, want := range map[string]float64{"verified": rounds + 1, "forbidden": rounds, "refused": rounds} {
		if got := p.Metric("certshift_caller_checks_total", "result", result); got != want {
			t.Errorf("%v clients are counted as %s, want %v", got, result, want)
		}
	}
	requireText(t, p.WaitLog("Caller refused")["peer"], "127.0.0.1:")
}

func TestTheGateStaysShutIfTheCheckItselfFails(t *testing.T) {
	t.Parallel()
	p, _, _ := gated(t)
	p.Start()
	allowed := p.As(p.CA.Issue("allowed"))
	open := greeted(t, allowed)
	thaw := freeze(t, p.PID())
	if got, err := exchange(allowed, "unchecked"); err != nil || got != "" {
		t.Errorf("with certshift frozen, a new client got %q (error: %v)", got, err)
	}
	fmt.Fprint(open, "still open")
	check(t, open.(*tls.Conn).CloseWrite())
	if got, err := io.ReadAll(open); err != nil || string(got) != "still open" {
		t.Errorf("the open connection got %q (error: %v)", got, err)
	}
	thaw()
	if got, err := exchange(allowed, "again"); err != nil || got != greeting+"again" {
		t.Errorf("afterwards a client got %q (error: %v)", got, err)
	}
}
