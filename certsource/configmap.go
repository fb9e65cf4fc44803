package certsource

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/certshift/certshift/certsource/internal/apiwatch"
	"github.com/certshift/certshift/internal/config"
)

// configMapBundle follows CAs or CRLs in a ConfigMap.
func configMapBundle(ctx context.Context, h *Hub, t *Trust, spec config.ObjectKey) source {
	ref := apiwatch.Ref{Resource: "configmaps", Namespace: namespaceOr(spec.Namespace), Name: spec.Name}
	return follow(ctx, h, keyedBundle(t, "configMap", spec), ref, func(c *corev1.ConfigMap) map[string][]byte {
		files := map[string][]byte{}
		maps.Copy(files, c.BinaryData)
		for key, text := range c.Data {
			files[key] = []byte(text)
		}
		return files
	})
}
