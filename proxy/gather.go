package proxy

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/certshift/certshift/internal/model"
	"github.com/certshift/certshift/internal/pki"
	"github.com/certshift/certshift/xds"
)

// lackError says that a source has not given what a listener needs. The source will tell when it has.
type lackError struct{ error }

func lackf(format string, args ...any) error { return lackError{fmt.Errorf(format, args...)} }

// gather returns the revision as its sources have it now.
func (r *revision) gather(ctx context.Context, server *xds.Server) (*model.Listener, error) {
	l, now := r.base, time.Now()
	var servingErr, clientErr, addressErr error
	l.Serving, servingErr = r.serving.choose(now)
	l.Upstream.Certificate, clientErr = r.client.choose(now)
	signer, signerErr := r.signer.choose(now)
	l.Upstream.IPs, addressErr = r.resolver.addresses()
	err := cmp.Or(servingErr, clientErr, signerErr, addressErr)
	for _, b := range r.bundles() {
		err = cmp.Or(err, b.read())
	}
	if err != nil {
		return nil, err
	}
	if l.CallerCAs, err = usableCAs(ctx, server, r.callerCAs); err != nil {
		return nil, err
	}
	if l.Upstream.CAs, err = usableCAs(ctx, server, r.upstreamCAs); err != nil {
		return nil, err
	}
	if r.kubelets != nil {
		if !r.kubelets.Settled() {
			return nil, lackf("the nodes are being listed")
		}
		l.Kubelets = r.kubelets.Addresses()
		if l.Serving, err = r.inner.naming(l.Kubelets, signer); err != nil {
			return nil, err
		}
	}
	return &l, nil
}

// noWorseThan keeps an edit from putting an invalid certificate in the place of a valid one. It follows gather.
func (r *revision) noWorseThan(active *revision) error {
	now := time.Now()
	for _, h := range [][2]*holder{{r.serving, active.serving}, {r.client, active.client}, {r.signer, active.signer}} {
		next, current := h[0], h[1]
		if next != nil && current != nil && current.inUse != nil && current.inUse.ValidAt(now) && !next.choice.Pair.ValidAt(now) {
			return lackf("the %s certificate from %s is not valid now, and the one in use is", next.role, next.Report().Source.Name)
		}
	}
	return nil
}

// innerCertificate is what a connect listener shows the API server in the kubelets' stead.
type innerCertificate struct {
	hosts        []string
	signer, pair *pki.Pair
}

func (c *innerCertificate) naming(hosts []string, signer *pki.Pair) (*pki.Pair, error) {
	if c.signer.ID() == signer.ID() && slices.Equal(c.hosts, hosts) {
		return c.pair, nil
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "certshift kubelets"}, NotBefore: signer.Leaf().NotBefore, NotAfter: signer.Leaf().NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	pair, err := pki.Issue(template, signer)
	if err != nil {
		return nil, lackf("make the certificate for the kubelets' addresses: %w", err)
	}
	*c = innerCertificate{hosts: hosts, signer: signer, pair: pair}
	return pair, nil
}
