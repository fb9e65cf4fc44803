package certsource

import (
	"context"
	"fmt"

	"github.com/certshift/certshift/certsource/internal/apiwatch"
	"github.com/certshift/certshift/certsource/internal/parse"
)

// webhookConfiguration is what mutating and validating configurations share.
type webhookConfiguration struct {
	Webhooks []struct {
		Name         string `json:"name"`
		ClientConfig struct {
			CABundle []byte `json:"caBundle"`
		} `json:"clientConfig"`
	} `json:"webhooks"`
}

// webhookBundle follows the caBundles of a webhook configuration. Each webhook is a part of its own.
func webhookBundle(ctx context.Context, h *Hub, t *Trust, resource, name string) source {
	o := feedBundle(t, func(bundles map[string][]byte) map[string]parse.Entries {
		parts := map[string]parse.Entries{}
		for webhook, data := range bundles {
			parts[webhook] = parse.Bundle(t.role, parse.File{Name: fmt.Sprintf("the caBundle of %s in %s", webhook, t.name), Data: data})
		}
		if len(parts) == 0 {
			parts[""] = parse.Entries{Fault: unreadable(fmt.Errorf("%s has no caBundle; wait for its writer, or check the name", t.name))}
		}
		return parts
	})
	ref := apiwatch.Ref{Group: "admissionregistration.k8s.io", Resource: resource, Name: name}
	return follow(ctx, h, o, ref, func(c *webhookConfiguration) map[string][]byte {
		bundles := map[string][]byte{}
		for _, webhook := range c.Webhooks {
			// Charts leave a lone newline as a placeholder.
			if len(webhook.ClientConfig.CABundle) > len("\r\n") {
				bundles[webhook.Name] = webhook.ClientConfig.CABundle
			}
		}
		return bundles
	})
}
