.PHONY: dist

dist: ## Build the release archives and their checksums into dist/ (VERSION=v1.2.3 ARCHS=amd64)
	hack/dist.sh '$(VERSION)' $(or $(ARCHS),amd64 arm64)
