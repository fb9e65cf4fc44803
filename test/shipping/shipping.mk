.PHONY: test-shipping

test-shipping: $(TOOLS)/envoy ## Test that go install and the release archive give a binary that works (ARCHS='amd64 arm64' builds both)
	ARCHS='$(ARCHS)' go test $(RACE) -vet=off -tags shipping -count=1 -timeout 30m ./test/shipping
