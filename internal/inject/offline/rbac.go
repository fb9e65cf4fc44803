package offline

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/certshift/certshift/internal/config"
	"github.com/certshift/certshift/internal/inject"
)

// needs lists the objects that a sidecar watches: by namespace ("" for its own), then by resource.
type needs map[string]map[string][]string

// clusterScope stands for the objects that have no namespace.
const clusterScope = "/"

func (n needs) add(namespace, resource, name string) {
	if n[namespace] == nil {
		n[namespace] = map[string][]string{}
	}
	if !slices.Contains(n[namespace][resource], name) {
		n[namespace][resource] = append(n[namespace][resource], name)
	}
}

func needsOf(c *config.Config, home string) needs {
	n := needs{"": {}}
	add := func(namespace, resource, name string) {
		if namespace == home || namespace == ownNamespace {
			namespace = ""
		}
		n.add(namespace, resource, name)
	}
	for _, l := range c.Listeners {
		var certificates []*config.Certificate
		var bundles []config.Bundle
		if l.TLS != nil {
			certificates, bundles = append(certificates, &l.TLS.Certificate), slices.Clone(l.TLS.TrustedBy)
		}
		if auth := l.ClientAuth(); auth != nil {
			bundles = slices.Concat(bundles, auth.CA, auth.CRL)
		}
		if tls := l.Upstream.TLS; tls != nil {
			certificates, bundles = append(certificates, tls.Certificate), append(bundles, tls.CA...)
		}
		for _, c := range certificates {
			if c != nil && c.Secret != nil {
				add(c.Secret.Namespace, "secrets", c.Secret.Name)
			}
		}
		for _, b := range bundles {
			switch {
			case b.Secret != nil:
				add(b.Secret.Namespace, "secrets", b.Secret.Name)
			case b.ConfigMap != nil:
				add(b.ConfigMap.Namespace, "configmaps", b.ConfigMap.Name)
			case b.MutatingWebhook != "":
				add(clusterScope, "mutatingwebhookconfigurations", b.MutatingWebhook)
			case b.ValidatingWebhook != "":
				add(clusterScope, "validatingwebhookconfigurations", b.ValidatingWebhook)
			}
		}
	}
	return n
}

// ownNamespace stands in for $CERTSHIFT_POD_NAMESPACE, which may not be known yet.
const ownNamespace = "certshift-own-namespace"

// sidecarConfig returns the sources that the workload's sidecar will read, and the Secret that it mounts.
func (r *run) sidecarConfig(w *workload) (c *config.Config, mounted string, err error) {
	mounted, trustedBy, err := w.pod.Sources()
	if err != nil {
		return nil, "", err
	}
	name, text := w.pod.ConfigMap(), ""
	if name == "" {
		tls := &config.ServerTLS{Certificate: config.Certificate{Secret: &config.SecretPair{Name: mounted}}, TrustedBy: trustedBy}
		return &config.Config{Listeners: []config.Listener{{TLS: tls}}}, mounted, nil
	}
	configMaps, sources := decode[corev1.ConfigMap](r.byKind["ConfigMap"])
	for _, m := range near(w, configMaps, sources) {
		if m.Name == name {
			text = m.Data[inject.ConfigKey]
		}
	}
	if text == "" {
		return nil, "", fmt.Errorf("the input has no ConfigMap %q with the key %s; add it", name, inject.ConfigKey)
	}
	variables := map[string]string{
		"CERTSHIFT_POD_NAMESPACE": ownNamespace, "CERTSHIFT_POD_NAME": w.name, "CERTSHIFT_POD_UID": "uid", "CERTSHIFT_POD_IP": "127.0.0.1",
	}
	c, err = config.Parse([]byte(text), inject.ConfigDir, func(name string) (string, bool) {
		value, ok := variables[name]
		return value, ok
	})
	return c, mounted, err
}

// grants returns the roles and bindings that the input does not hold yet.
func (r *run) grants() ([]json.RawMessage, error) {
	var added []json.RawMessage
	for _, w := range r.injected() {
		objects, err := r.grant(w)
		if err != nil {
			return nil, fmt.Errorf("cannot write the RBAC for %s: %w", w, err)
		}
		added = append(added, objects...)
	}
	return added, nil
}

func (r *run) grant(w *workload) ([]json.RawMessage, error) {
	c, mounted, err := r.sidecarConfig(w)
	if err != nil {
		return nil, err
	}
	account := cmp.Or(w.pod.Spec.ServiceAccountName, w.pod.Spec.DeprecatedServiceAccount, "default")
	if account == "default" {
		r.warnf(w.object, "the Role goes to the default service account, and so to every pod that uses it; give this pod an account of its own")
	}
	if mount := w.pod.Spec.AutomountServiceAccountToken; mount != nil && !*mount {
		r.warnf(w.object, "the sidecar cannot use the Role while automountServiceAccountToken is false")
	}
	n := needsOf(c, w.home)
	var objects []json.RawMessage
	for _, scope := range slices.Sorted(maps.Keys(n)) {
		if scope != "" && scope != clusterScope && !slices.Contains(r.RBACNamespaces, scope) {
			return nil, fmt.Errorf("its configuration reads %v in namespace %q; if it may, pass --rbac-namespace %[2]s", n[scope], scope)
		}
		for _, secret := range n[scope]["secrets"] {
			if scope != "" || secret != mounted {
				r.warnf(w.object, "the pod's service account may now read all of Secret %q, which the sidecar does not mount; prefer a ConfigMap for a CA", path.Join(scope, secret))
			}
		}
		kind, meta := "Role", metav1.ObjectMeta{Name: "certshift:" + strings.ToLower(w.kind) + ":" + w.name, Namespace: w.home}
		if scope != "" {
			if w.home == "" {
				return nil, errors.New("a grant outside the pod's namespace must name that namespace; pass --namespace")
			}
			meta.Name, meta.Namespace = strings.Replace(meta.Name, ":", ":"+w.home+":", 1), scope
		}
		if scope == clusterScope {
			kind, meta.Namespace = "ClusterRole", ""
		}
		if !r.RBACOnly && r.has(kind, meta) {
			continue
		}
		version := rbacv1.SchemeGroupVersion.String()
		role, roleErr := json.Marshal(rbacv1.Role{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, ObjectMeta: meta, Rules: rules(scope, n[scope])})
		binding, bindingErr := json.Marshal(rbacv1.RoleBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"}, ObjectMeta: meta,
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: account, Namespace: w.home}},
		})
		if err := errors.Join(roleErr, bindingErr); err != nil {
			return nil, err
		}
		objects = append(objects, role, binding)
	}
	return objects, nil
}

func (r *run) has(kind string, meta metav1.ObjectMeta) bool {
	return slices.ContainsFunc(r.byKind[kind], func(o *object) bool {
		return o.name == meta.Name && (kind == "ClusterRole" || o.home == meta.Namespace)
	})
}

func rules(scope string, names map[string][]string) []rbacv1.PolicyRule {
	group := ""
	if scope == clusterScope {
		group = "admissionregistration.k8s.io"
	}
	var rules []rbacv1.PolicyRule
	for _, resource := range slices.Sorted(maps.Keys(names)) {
		rules = append(rules, rbacv1.PolicyRule{
			APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names[resource], Verbs: []string{"get", "list", "watch"},
		})
	}
	if scope == "" {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}})
	}
	return rules
}
