package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
)

// Issue signs template with issuer, for a new P-256 key. A nil issuer makes it self-signed.
func Issue(template *x509.Certificate, issuer *Pair) (*Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate a key: %w", err)
	}
	return IssueFor(key, template, issuer)
}

// IssueFor is Issue for a given key. The chain holds the issuer's, less any self-signed root.
func IssueFor(key crypto.Signer, template *x509.Certificate, issuer *Pair) (*Pair, error) {
	parent, signer := template, key
	var above []*x509.Certificate
	if issuer != nil {
		parent, signer = issuer.Leaf(), issuer.Key()
		for _, c := range issuer.Chain {
			if string(c.RawSubject) != string(c.RawIssuer) {
				above = append(above, c)
			}
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("read back a signed certificate: %w", err)
	}
	return NewPair(append([]*x509.Certificate{leaf}, above...), key)
}
