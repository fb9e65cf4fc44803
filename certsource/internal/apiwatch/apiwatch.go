// Package apiwatch follows one Kubernetes object by name.
//
// It does not use an informer, which backs off for up to 30 s, logs each failure and cannot say whether its watch is
// alive; nor client-go's REST client, which logs the bodies of Secrets at high verbosity.
package apiwatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/certshift/certshift/internal/kube"
)

const (
	answerTime = 10 * time.Second
	watchTime  = 30 * time.Minute
	maxList    = 8 << 20 // etcd takes 1.5 MiB an object

	// While the server is away each try costs it nothing, and a rotation may be waiting.
	minAway, maxAway = 100 * time.Millisecond, 2 * time.Second
	// A refusal fills the audit log, and may be for good. But a server that has just started refuses for a moment.
	minDenied, maxDenied = time.Second, time.Minute
)

// Ref names an object.
type Ref struct {
	Group, Resource string // Group is "" for the core group; the version is v1
	Namespace, Name string // Namespace is "" for a cluster-wide object
}

// Event is news of the object, of the watch, or of both.
type Event[T any] struct {
	Read   bool  // the server said what there is
	Object *T    // nil if Read and there is none
	Err    error // why there is no watch now
	Denied bool  // Err is a lack of rights or of credentials, not of a server
}

type deniedError struct{ error }

// Follow calls handle with each event until ctx ends. It only lists and watches with a field selector on the name,
// so a Role with resourceNames is enough.
func Follow[T any](ctx context.Context, kubeconfig string, ref Ref, handle func(Event[T])) {
	away, denied := minAway, minDenied
	for {
		began := time.Now()
		last := session(ctx, kubeconfig, ref, handle)
		if ctx.Err() != nil {
			return
		}
		if last.Err == nil && time.Since(began) > maxAway {
			away, denied = minAway, minDenied
		}
		wait := away
		if last.Denied = errors.As(last.Err, new(deniedError)); last.Denied {
			wait, denied = denied, min(2*denied, maxDenied)
		} else {
			away, denied = min(2*away, maxAway), minDenied
		}
		if last.Err != nil {
			handle(last)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait/2 + rand.N(wait/2)):
		}
	}
}

// session lists the object and then watches it. It returns why it could not, or no error once a watch has ended.
// Each starts with a fresh, consistent list, so that a server with a stale cache never takes us back in time.
func session[T any](ctx context.Context, kubeconfig string, ref Ref, handle func(Event[T])) Event[T] {
	c, err := connect(kubeconfig, ref)
	if err != nil {
		return Event[T]{Err: deniedError{err}}
	}
	ctx, cancel := context.WithTimeout(ctx, watchTime+answerTime)
	defer cancel()
	patience := time.AfterFunc(answerTime, cancel)
	defer patience.Stop()

	body, err := c.get(ctx, "list", url.Values{})
	if err != nil {
		return Event[T]{Err: err}
	}
	var list struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []T             `json:"items"`
	}
	err = json.NewDecoder(io.LimitReader(body, maxList)).Decode(&list)
	_ = body.Close()
	if err != nil || len(list.Items) > 1 {
		// Not err, which may quote the body.
		return Event[T]{Err: errors.New("the API server's answer was cut short, or is not a list of one object")}
	}
	event := Event[T]{Read: true}
	if len(list.Items) == 1 {
		event.Object = &list.Items[0]
	}
	seconds := int((watchTime/2 + rand.N(watchTime/2)).Seconds())
	body, event.Err = c.get(ctx, "watch", url.Values{"watch": {"true"}, "resourceVersion": {list.Metadata.ResourceVersion}, "timeoutSeconds": {strconv.Itoa(seconds)}})
	if event.Err != nil {
		return event
	}
	defer func() { _ = body.Close() }()
	patience.Stop()
	handle(event)
	relay(body, handle)
	return Event[T]{}
}

func relay[T any](body io.Reader, handle func(Event[T])) {
	for decoder := json.NewDecoder(body); ; {
		var change struct {
			Type   string `json:"type"`
			Object *T     `json:"object"`
		}
		if decoder.Decode(&change) != nil {
			return
		}
		switch change.Type {
		case "ADDED", "MODIFIED":
			handle(Event[T]{Read: true, Object: change.Object})
		case "DELETED":
			handle(Event[T]{Read: true})
		case "ERROR":
			return
		}
	}
}

type client struct {
	http *http.Client
	url  *url.URL
	ref  Ref
}

// connect reads the credentials afresh. client-go shares the connection among equal settings.
func connect(kubeconfig string, ref Ref) (*client, error) {
	config, err := kube.Config(kubeconfig)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("find the API server: %w", err)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("load the credentials for the API server: %w", err)
	}
	path := []string{"/api", "v1"}
	if ref.Group != "" {
		path = []string{"/apis", ref.Group, "v1"}
	}
	if ref.Namespace != "" {
		path = append(path, "namespaces", ref.Namespace)
	}
	return &client{httpClient, server.JoinPath(append(path, ref.Resource)...), ref}, nil
}

func (c *client) get(ctx context.Context, verb string, query url.Values) (io.ReadCloser, error) {
	query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", c.ref.Name).String())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url.String()+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		if inner := new(url.Error); errors.As(err, &inner) {
			err = inner.Err
		}
		// Without our own port, which would make each try's message a new one.
		if inner := new(net.OpError); errors.As(err, &inner) {
			err = inner.Err
		}
		if ctx.Err() != nil {
			err = fmt.Errorf("no answer in %s", answerTime)
		}
		return nil, fmt.Errorf("the API server at %s cannot be reached: %w", c.url.Host, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 64<<10))
	_ = response.Body.Close()
	switch response.StatusCode {
	case http.StatusUnauthorized:
		return nil, deniedError{errors.New("the API server does not accept our credentials; check the kubeconfig or the service account")}
	case http.StatusForbidden:
		return nil, deniedError{fmt.Errorf("the API server denies us the right to %s %s %q; grant list and watch on it, as certshift inject --rbac does", verb, c.ref.Resource, c.ref.Name)}
	}
	return nil, fmt.Errorf("the API server at %s answered %d %s", c.url.Host, response.StatusCode, http.StatusText(response.StatusCode))
}
