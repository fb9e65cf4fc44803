package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/certshift/certshift/internal/pki"
	"github.com/certshift/certshift/xds"
)

// handshake returns the chain that a listener's twin shows.
func handshake(ctx context.Context, twin string) ([]*x509.Certificate, error) {
	dialer := tls.Dialer{Config: &tls.Config{
		// The question is what is shown, not whether it is trusted.
		InsecureSkipVerify: true, ServerName: "certshift", CurvePreferences: []tls.CurveID{tls.X25519},
	}}
	conn, err := dialer.DialContext(ctx, "unix", twin)
	if err != nil {
		return nil, fmt.Errorf("handshake with Envoy: %w", err)
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates, nil
}

// awaitShown waits until a handshake shows pair. Only Envoy's clear answer counts against the certificate: that
// it is slow, or does not accept yet, is no reason to refuse a good one.
func awaitShown(ctx context.Context, twin string, pair *pki.Pair) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for wait, strikes := time.Millisecond, 0; ; wait = min(2*wait, time.Second) {
		chain, err := handshake(ctx, twin)
		var dial *net.OpError
		switch {
		case err == nil && chain[0].Equal(pair.Leaf()):
			return nil
		case err == nil:
			err = fmt.Errorf("a handshake still shows serial %s", pki.Serial(chain[0]))
			strikes++
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
			return err
		case ctx.Err() == nil && (!errors.As(err, &dial) || dial.Op != "dial"):
			strikes++
		}
		if strikes > 8 {
			return fmt.Errorf("%w was %w: %w", xds.ErrCertificate, xds.ErrRefused, err)
		}
		if !sleep(ctx, wait) {
			return errors.Join(err, ctx.Err())
		}
	}
}
