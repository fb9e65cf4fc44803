package kube

import (
	"os"
	"strings"
	"testing"
)

func TestConfig(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	dir := t.TempDir()
	for name, content := range map[string]string{"empty": "", "ca.crt": "", "good": `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", "certificate-authority": "ca.crt"}}], "users": [{"name": "", "user": {"token": "t"}}]}`} {
		if err := os.WriteFile(dir+"/"+name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if config, err := Config(dir + "/good"); err != nil || config.Host != "https://127.0.0.1:1" || config.CAFile != dir+"/ca.crt" {
		t.Errorf("%v, %v", config, err)
	}
	for path, want := range map[string]string{"": "--kubeconfig", dir + "/empty": "use kubeconfig", dir + "/missing": "no such file"} {
		if _, err := Config(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", path, err, want)
		}
	}
}

func TestNamespaceFromTheEnvironment(t *testing.T) {
	t.Setenv("CERTSHIFT_POD_NAMESPACE", "hooks")
	if got := Namespace(); got != "hooks" {
		t.Errorf("got %q", got)
	}
}
